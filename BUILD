# Marks the root package. The products are //tools:kiln, //runtime:libkiln.so and
# //runtime/host:libkiln_host.so; `tools/dev build` builds all three.
