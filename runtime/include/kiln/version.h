/* The release of these headers. kiln_version() gives that of the library. The command, the Python
 * package and the build files all take theirs from here. */
#ifndef KILN_VERSION_H_
#define KILN_VERSION_H_

#define KILN_VERSION_MAJOR 0
#define KILN_VERSION_MINOR 2
#define KILN_VERSION_PATCH 0

/* For #if: 10203 is 1.2.3. */
#define KILN_VERSION (KILN_VERSION_MAJOR * 10000 + KILN_VERSION_MINOR * 100 + KILN_VERSION_PATCH)

#define KILN_JOIN_VERSION(major, minor, patch) #major "." #minor "." #patch
#define KILN_SPELL_VERSION(major, minor, patch) KILN_JOIN_VERSION(major, minor, patch)
#define KILN_VERSION_STRING \
  KILN_SPELL_VERSION(KILN_VERSION_MAJOR, KILN_VERSION_MINOR, KILN_VERSION_PATCH)

#endif /* KILN_VERSION_H_ */
