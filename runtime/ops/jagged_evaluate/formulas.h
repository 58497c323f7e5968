// The expressions that embeddings, gathers and the like are built from. kiln.torch names one as
// "@function.step", and a manifest by those two words, so their wording may change in any release.
#pragma once

#include <map>
#include <string>

namespace kiln::runtime {

inline constexpr char kFormulaMark = '@';

// By "function.step".
const std::map<std::string, std::string, std::less<>>& formulas();

}  // namespace kiln::runtime
