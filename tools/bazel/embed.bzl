"""Embeds text files in C++ source."""

_SCRIPT = r"""
set -eu
out=$1
shift
while [ $# -gt 0 ]; do
  if grep -qF ')kiln_embed"' "$2"; then
    echo "$1 holds the delimiter of the raw string that would embed it" >&2
    exit 1
  fi
  printf '{"%s", R"kiln_embed(' "$1"
  cat "$2"
  printf ')kiln_embed"},\n'
  shift 2
done >"$out"
"""

def _embed_files_impl(ctx):
    arguments = [ctx.outputs.out.path]
    for source in ctx.files.srcs:
        arguments += [source.short_path, source.path]
    ctx.actions.run_shell(
        inputs = ctx.files.srcs,
        outputs = [ctx.outputs.out],
        arguments = arguments,
        command = _SCRIPT,
        mnemonic = "EmbedFiles",
        use_default_shell_env = True,
    )

embed_files = rule(
    implementation = _embed_files_impl,
    doc = """Writes one `{"path/in/workspace", R"(contents)"},` initialiser per source.

List `out` in the `srcs` or `textual_hdrs` of a library, and #include it inside an array.""",
    attrs = {
        "out": attr.output(mandatory = True),
        "srcs": attr.label_list(allow_files = True, mandatory = True),
    },
)
