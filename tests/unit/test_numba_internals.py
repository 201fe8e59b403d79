"""The private interfaces of Numba that `jit/numba_internals.py` relies on, each by its name."""

import importlib.util
import inspect
import pickle
import re
from pathlib import Path

import numba
import pytest

from intershot import kernels

ADVICE = f"changed in Numba {numba.__version__}: adapt kernels/jit/numba_internals.py"
KERNELS = Path(kernels.__file__).parent
CONTEXT = "numba.core.cpu:CPUContext"

# Each interface, with the first parameters of those that are called.
INTERFACES = {
    "numba.core.cgutils:alloca_once_value": "builder value",
    "numba.core.cgutils:for_range_slice": "builder start stop step",
    "numba.core.cgutils:get_item_pointer2": (
        "context builder data shape strides layout inds wraparound boundscheck"
    ),
    "numba.core.cgutils:get_or_insert_function": "module fnty name",
    "numba.core.cgutils:unpack_tuple": "builder tup",
    "numba.core.cgutils:int32_t": "",
    "numba.core.cgutils:intp_t": "",
    "numba.core.cgutils:voidptr_t": "",
    "numba.core.compiler_lock:global_compiler_lock": "",
    "numba.core.config:CPU_FEATURES": "",
    "numba.core.config:DISABLE_JIT": "",
    "numba.core.serialize:dumps": "obj",
    "numba.core.event:install_listener": "kind listener",
    "numba.core.event:Listener.on_start": "self event",
    "numba.core.registry:cpu_target.target_context.refresh": "",
    "numba.core.caching:FunctionCache": "py_func",
    "numba.core.caching:FunctionCache.cache_path": "",
    "numba.core.caching:IndexDataCacheFile.load": "self key",
    "numba.core.caching:IndexDataCacheFile.save": "self key data",
    "numba.core.callconv:CPUCallConv.return_user_exc": "self builder exc",
    f"{CONTEXT}.call_conv": "",
    f"{CONTEXT}.cast": "self builder val fromty toty",
    f"{CONTEXT}.enable_boundscheck": "",
    f"{CONTEXT}.get_data_type": "self ty",
    f"{CONTEXT}.get_dummy_value": "self",
    f"{CONTEXT}.make_array": "self typ",
}


@pytest.mark.parametrize("interface", INTERFACES)
def test_the_interface_is_there_with_its_parameters(interface):
    module, path = interface.split(":")
    try:
        found = importlib.import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except (ImportError, AttributeError):
        pytest.fail(f"{interface} has {ADVICE}")
    if expected := INTERFACES[interface].split():
        parameters = list(inspect.signature(found).parameters)
        assert parameters[: len(expected)] == expected, f"{interface} has {ADVICE}"


def one():
    return 1


def test_numba_loads_and_saves_machine_code_through_the_files_that_we_give_it():
    from intershot.kernels.jit.numba_internals import replace_cache_files, serialise

    saved = {}

    class Files:
        def __init__(self, folder, name):
            assert "one" in name, f"Dispatcher._cache._impl.filename_base has {ADVICE}"

        def load(self, key):
            return pickle.loads(saved[key]) if key in saved else None

        def save(self, key, data):
            saved[key] = serialise(data)

    for _ in range(2):
        compiled = numba.njit(cache=True)(one)
        replace_cache_files(compiled, Files)
        assert compiled() == 1
    assert [key[0] for key in saved] == [()], f"Dispatcher._cache._cache_file has {ADVICE}"
    assert sum(compiled.stats.cache_hits.values()) == 1, f"Cache.load_overload has {ADVICE}"


def test_numba_takes_an_arguments_type_from_its_attribute():
    from intershot.kernels.jit.numba_internals import Typed

    assert numba.typeof(Typed(numba.int8)) == numba.int8, f"_numba_type_ has {ADVICE}"


def test_the_simulator_still_makes_its_shared_memory_where_we_replace_it():
    # The source is read, since importing numba.cuda takes seconds. numba-cuda replaces Numba's own.
    numba_cuda = importlib.util.find_spec("numba_cuda")
    package = (
        Path(numba_cuda.origin).parent / "numba" if numba_cuda else Path(numba.__file__).parent
    )
    source = package / "cuda/simulator/kernelapi.py"
    message = f"numba.cuda.simulator.kernelapi.FakeCUDAShared has {ADVICE}"
    assert source.exists(), message
    assert "self._shared = FakeCUDAShared(dynshared_size)" in source.read_text(), message


def test_no_other_module_uses_them():
    private = re.compile(r"(from|import) numba\.(core|cuda\.)|\._cache\b|_numba_type_")
    package = KERNELS.parent
    sources = [path for folder in package.iterdir() for path in folder.rglob("*.py")]
    users = [path.name for path in sources if private.search(path.read_text())]
    assert users == ["numba_internals.py"]
