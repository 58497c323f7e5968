/* Hidden visibility alone would still export the standard library's templates. */
{
  global: kiln_*;
  local: *;
};
