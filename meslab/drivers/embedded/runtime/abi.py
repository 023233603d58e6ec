"""Calls C++ in Apache's library from ctypes.

Names and layouts are those of one binary, which its SHA-256 pins: GCC's x86-64 ABI, the C++11
libstdc++, and Mesos 1.11.0's stout. Every argument is an address or a small integer, and a
function that returns an object takes the place for it as its first argument, as a constructor
does. Nothing is ever freed: these objects live as long as the daemon.
"""

import ctypes
import os
import sys
from collections.abc import Container, Sequence
from contextlib import suppress

SASL = ("libsasl2.so.2", "libsasl2.so.3")
CURL = ("libcurl.so.4", "libcurl-gnutls.so.4")
CXX = ("libstdc++.so.6",)
ZLIB = ("libz.so.1",)

STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
FOREVER = -1_000_000_000  # the Duration Seconds(-1)

_OBJECT_SIZE = 1 << 16  # more than any object made here
_SUBCOMMAND_SIZE = 224  # after which come its flags
_NONE = 1  # an Option is its state, then its value at offset 8
# Where the library keeps the addresses of curl_global_init, curl_easy_init and curl_easy_cleanup.
_CURL_SLOTS = (0x4CDF038, 0x4CDF350, 0x4CE0230)
# The stub and the slot of svn_pool_create_ex, which is never called, since elf.py drops Subversion.
_SPARE_STUB, _SPARE_SLOT = 0x21A4F70, 0x4CDFF08
_CALL_SIZE, _PAGE_SIZE = 5, 4096
_READ_WRITE, _READ_EXECUTE = 3, 5
_Word = ctypes.c_size_t
_MapNode = _Word * 7  # the next node, the key's std::string, and the start of the value's
_Bytes = ctypes.c_char * (1 << 30)  # slicing this is quicker than string_at, and gives bytes

_libc = ctypes.CDLL(None, use_errno=True)
_libc.calloc.restype = _libc.dlopen.restype = ctypes.c_void_p
_libc.dlerror.restype = ctypes.c_char_p


def load_any(names: tuple[str, ...], mode: int = ctypes.RTLD_LOCAL) -> bool:
    for name in names:
        with suppress(OSError):
            ctypes.CDLL(name, mode)
            return True
    return False


class Library:
    def __init__(self, path: str) -> None:
        # ctypes would bind every symbol at once, and elf.py leaves some without a library.
        self._handle: int = _libc.dlopen(os.fsencode(path), os.RTLD_LAZY | os.RTLD_GLOBAL)
        if not self._handle:
            sys.exit(f"Failed to load Mesos: {os.fsdecode(_libc.dlerror())}")
        self._functions = ctypes.CDLL(path, handle=self._handle)
        self._base = pointer_at(self._handle)  # the first field of the loader's link_map

    def address_of(self, symbol: str) -> int:
        return ctypes.cast(self._functions[symbol], ctypes.c_void_p).value or 0

    def call(self, symbol: str, *arguments: int) -> int:
        """Calls a function by its mangled name. The result is valid only if it returns an int."""
        return int(self._functions[symbol](*map(ctypes.c_void_p, arguments)))

    def reference(self, symbol: str, *arguments: int) -> int:
        """Calls a function that returns a reference, and returns that address."""
        function = self._functions[symbol]
        function.restype = ctypes.c_void_p
        return int(function(*map(ctypes.c_void_p, arguments)))

    def make(self, symbol: str, *arguments: int) -> int:
        """Returns the address of the object that a constructor builds or a function returns."""
        place = allocate()
        self.call(symbol, place, *arguments)
        return place

    def make_or_exit(self, symbol: str, *arguments: int, value_size: int = 8) -> int:
        """Calls the function `symbol`, and returns its Try<T>'s value or exits with its error."""
        result = self.make(symbol, *arguments)
        # In memory, a Try is an Option<T> followed by an Option<Error>.
        if ctypes.c_int.from_address(result).value == _NONE:
            message = ctypes.string_at(pointer_at(result + 8 + value_size + 8))
            sys.exit(f"Failed to start: {os.fsdecode(message)}")
        return pointer_at(result + 8)

    def load_flags(self, flags: int, arguments: Sequence[str], prefix: str = "") -> None:
        """Fills a FlagsBase from arguments, and from environment variables with the prefix."""
        argv = ["mesos", *arguments]
        self.make_or_exit(
            f"_ZN5flags9FlagsBase4loadERK6OptionI{STRING}EiPKPKcbb",
            flags,
            some(prefix) if prefix else none(),
            len(argv),
            words([*map(c_string, argv), 0]),
            False,  # no unknown flags
            False,  # no duplicates
            value_size=24,  # a vector of warnings
        )

    def run_subcommand(self, name: str, arguments: Sequence[str]) -> int:
        """Runs a subcommand of Apache's mesos-containerizer, for the tests and the benchmarks."""
        kind, command = f"_ZN5mesos8internal5slave{len(name)}{name}", allocate()
        flags = command + _SUBCOMMAND_SIZE
        self.call(f"{kind}5FlagsC1Ev", flags)
        self.load_flags(virtual_base(flags, 1), arguments, prefix="MESOS_CONTAINERIZER_")
        return self.call(f"{kind}7executeEv", command)

    def replace_import(self, slot: int, function: int) -> None:
        """Makes the library call `function` for the import whose address it keeps at `slot`."""
        words([function], self._base + slot)

    def do_without_curl(self) -> None:
        """Makes curl fail to initialise, which Mesos handles, instead of being a null pointer."""
        returns_zero = ctypes.cast(_libc.sched_yield, ctypes.c_void_p).value
        for slot in _CURL_SLOTS:
            self.replace_import(slot, returns_zero or 0)

    def redirect_call(self, offset: int, callback: "ctypes._FuncPointer") -> None:
        """Makes the call instruction at an offset in the library call `callback` instead.

        A call reaches only 2 GB, so it goes through the spare stub. No thread may be running yet.
        """
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
        self.replace_import(_SPARE_SLOT, ctypes.cast(callback, ctypes.c_void_p).value or 0)
        operand = self._base + offset + 1
        _protect(operand, _READ_WRITE)
        ctypes.c_int32.from_address(operand).value = _SPARE_STUB - (offset + _CALL_SIZE)
        _protect(operand, _READ_EXECUTE)


def _protect(address: int, rights: int) -> None:
    page = ctypes.c_void_p(address - address % _PAGE_SIZE)
    if _libc.mprotect(page, ctypes.c_size_t(_PAGE_SIZE), rights):
        sys.exit(f"Failed to change Mesos's code in memory: {os.strerror(ctypes.get_errno())}")


def allocate(size: int = _OBJECT_SIZE) -> int:
    address: int = _libc.calloc(1, size)
    return address


def pointer_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def c_string(text: str) -> int:
    data = os.fsencode(text)
    address = allocate(len(data) + 1)
    ctypes.memmove(address, data, len(data))
    return address


def words(values: list[int], place: int = 0) -> int:
    place = place or allocate(8 * len(values))
    (ctypes.c_size_t * len(values)).from_address(place)[:] = list(values)
    return place


def string(text: str, place: int = 0) -> int:
    """Builds a std::string, which is a pointer to its characters, a length and a capacity."""
    length = len(os.fsencode(text))
    return words([c_string(text), length, length, 0], place)


def string_map(address: int, keys: Container[str], fold_case: bool = False) -> dict[str, str]:
    """Returns these keys' entries of an unordered_map<string, string>, decoded as Latin-1."""
    found, node = {}, _Word.from_address(address + 16).value
    while node:
        node, key_at, key_size, _, _, value_at, value_size = _MapNode.from_address(node)[:]
        key = _Bytes.from_address(key_at)[:key_size].decode("latin-1")  # type: ignore[attr-defined]
        if (key := key.lower() if fold_case else key) in keys:
            found[key] = ctypes.string_at(value_at, value_size).decode("latin-1")
    return found


def some(text: str) -> int:
    option = allocate()
    string(text, option + 8)
    return option


def none() -> int:
    return words([_NONE], allocate())


def virtual_base(this: int, number: int) -> int:
    """Returns the address of an object's nth virtual base. The offsets precede its vtable."""
    return this + ctypes.c_long.from_address(pointer_at(this) - 16 - 8 * number).value
