workspace(name = "kiln")

load("//tools/bazel:dependencies.bzl", "kiln_dependencies")
load("//tools/bazel:stand_ins.bzl", "rule_set_stand_ins")

rule_set_stand_ins()

kiln_dependencies()
