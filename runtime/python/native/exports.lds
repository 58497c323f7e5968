/* The package has its own copy of the library, which must not meet another in the process. */
{
  global: PyInit__native;
  local: *;
};
