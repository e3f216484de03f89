"""The names that C leaves to an exported function, its parameters and its header."""

import re
from pathlib import Path

from tangens.core.errors import explain
from tangens.core.system import c_library

# The keywords of C and C++, the standard namespace, and the usual macros that are not in capitals.
_RESERVED = frozenset(
    """alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum errno explicit
    export extern false far float for friend goto if imaginary inline int linux long main
    mutable namespace near new noexcept noreturn not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof
    small static static_assert static_cast std stderr stdin stdout struct switch template this
    thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual
    void volatile while xor xor_eq""".split()  # noqa: SIM905
)
_TYPE = re.compile(r"(u?int|w?char)\d*_t")
# The C library's macros, types and inlined functions, which are not among its symbols.
_IN_HEADERS = re.compile(
    r"""alloca | at_quick_exit | atexit | fd_set | fpclassify | (sig)?jmp_buf | math_errhandling
    | is(finite|inf|nan|normal|unordered|lessgreater|(less|greater)(equal)?) | offsetof | signbit
    | u_?(int|long|short) | u_char | unreachable | va_(arg|copy|end|list|start)""",
    re.VERBOSE,
)
# Those of C and POSIX, and those that glibc's, macOS's and Windows's own headers include.
_HEADERS = frozenset(
    """aio alloca assert availability complex corecrt cpio crtdefs ctype dirent dlfcn endian errno
    fcntl features fenv float fmtmsg fnmatch ftw getopt glob grp iconv intrin inttypes io iso646
    langinfo libgen libintl limits locale malloc math memory monetary mqueue ndbm netdb nl_types
    poll process pthread pwd regex runetype sal sched search semaphore setjmp signal spawn stdalign
    stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string strings
    syscall syslog tar termios tgmath threads time uchar ucontext unistd utime utmpx vadefs
    vcruntime wchar wctype windows wordexp xlocale""".split()  # noqa: SIM905
)
_SUFFIXES = {".a", ".c", ".dll", ".h", ".lib", ".o", ".obj", ".so"}


def _objection(name: str) -> str | None:
    """Why a program cannot use this name, if it cannot."""
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        return "it must be an ASCII letter, and then letters, digits and underscores"
    if "__" in name:
        return "C++ reserves names with two underscores in a row"
    if name in _RESERVED or _TYPE.fullmatch(name):
        return "it is a reserved word in C or C++"
    return "a name in capitals alone may be a macro" if name.isupper() else None


def is_free(name: str) -> bool:
    """Whether a parameter may have this name."""
    return not _objection(name)


def check_name(name: object) -> None:
    """A parameter may hide a type or a function of the C library, but a function may not."""
    if not isinstance(name, str):
        objection = "it is not a string"
    elif _IN_HEADERS.fullmatch(name) or (is_free(name) and hasattr(c_library(), name)):
        objection = "the C library has taken it"
    elif name.endswith("_t"):
        objection = "names that end in _t are reserved for types"
    elif not (objection := _objection(name) or ""):
        return
    cause = f"{name!r} is no name for a C function, since {objection}"
    raise ValueError(explain(cause, "Pass another as name=."))


def check_file_name(path: Path) -> None:
    """Windows and macOS do not tell capitals apart in the names of files."""
    if path.suffix in _SUFFIXES:
        cure = f"Drop the suffix: {path.stem!r} gives {path.stem}.o and {path.stem}.h."
        raise ValueError(explain(f"export's path ends in {path.suffix}", cure))
    if path.name.lower() in _HEADERS:
        cause = f"{path.name}.h would hide the C library's header of that name"
        raise ValueError(explain(cause, f"Give the files another name, such as my_{path.name}."))
