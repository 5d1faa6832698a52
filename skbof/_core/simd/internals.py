"""The adapter to the internal APIs of Numba and llvmlite. No other module imports them.

It is tested with Numba 0.68. If a Numba upgrade breaks skbof, check this module first.
"""

import contextlib
import gc
import os
import pickle
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import caching, cgutils, compiler, serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.cpu import CPUContext
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.core.typing import templates

type Builder = ir.IRBuilder
type Context = CPUContext
type Signature = templates.Signature
type Value = ir.Value
type Values = Sequence[Value]
type NumbaType = Any  # Its attributes depend on the subclass of `numba.types.Type`.
type Emitter = Callable[..., Value]  # A function that emits LLVM IR.
type Overload = tuple[Signature, Emitter] | None  # None rejects the argument types.

# Numba's compilation target, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can override.
TARGET_TRIPLE, CPU_NAME, _feature_string = cpu_target.target_context.codegen().magic_tuple()
CPU_FEATURES = _feature_string.split(",")

intrinsic: Callable[..., Any] = extending.intrinsic
literal_intrinsic: Callable[..., Any] = intrinsic(prefer_literal=True)
unpack_tuple = cgutils.unpack_tuple
IntType = ir.IntType
INT32 = IntType(32)
INT64 = IntType(64)
VOID = ir.VoidType()


class SimdType(types.Type):
    """The Numba type of a SIMD vector."""

    def __init__(self, dtype: NumbaType, n_lanes: int) -> None:
        self.dtype = dtype
        self.n_lanes = n_lanes
        super().__init__(name=f"{dtype}x{n_lanes}")


@extending.register_model(SimdType)
class _SimdModel(extending.models.PrimitiveModel):
    """The data model that represents a `SimdType` as an LLVM vector."""

    def __init__(self, manager: DataModelManager, simd_type: SimdType) -> None:
        element_type = manager.lookup(simd_type.dtype).get_value_type()
        super().__init__(manager, simd_type, ir.VectorType(element_type, simd_type.n_lanes))


# LLVM IR generation.


def emit_shuffle(builder: Builder, first: Value, second: Value, indices: Iterable[int]) -> Value:
    """Emit the selection of lanes ``indices`` from the concatenation of two vectors."""
    indices = list(indices)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(indices))(indices))


def emit_call(builder: Builder, name: str, return_type: ir.Type, *args: Value) -> Value:
    """Emit a call to the LLVM intrinsic ``name``."""
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, args)


def emit_elementwise_call(builder: Builder, name: str, *vectors: Value) -> Value:
    """Emit a call to a target-independent intrinsic whose operands and result have one type."""
    llvm_type = vectors[0].type
    suffix = f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return emit_call(builder, f"llvm.{name}.{suffix}", llvm_type, *vectors)


def emit_cast(
    context: Context, builder: Builder, value: Value, source_type: NumbaType, target_type: SimdType
) -> Value:
    """Emit the broadcast of a scalar, or the conversion of a vector, to ``target_type``."""
    llvm_type = context.get_value_type(target_type)
    if not isinstance(source_type, SimdType):
        scalar = context.cast(builder, value, source_type, target_type.dtype)
        vector = builder.insert_element(llvm_type(ir.Undefined), scalar, INT32(0))
        return emit_shuffle(builder, vector, vector, [0] * target_type.n_lanes)
    source_dtype = source_type.dtype
    target_dtype = target_type.dtype
    if source_dtype == target_dtype:
        return value
    is_widening = target_dtype.bitwidth > source_dtype.bitwidth
    if isinstance(source_dtype, types.Float):
        if isinstance(target_dtype, types.Float):
            return (builder.fpext if is_widening else builder.fptrunc)(value, llvm_type)
        int32_vector = builder.fptosi(value, ir.VectorType(INT32, target_type.n_lanes))
        return builder.trunc(int32_vector, llvm_type)
    if isinstance(target_dtype, types.Float):
        return (builder.sitofp if source_dtype.signed else builder.uitofp)(value, llvm_type)
    emit_extension = builder.sext if source_dtype.signed else builder.zext
    return (emit_extension if is_widening else builder.trunc)(value, llvm_type)


def get_common_simd_type(*arg_types: NumbaType) -> SimdType | None:
    """Return the `SimdType` in ``arg_types``, or None unless there is exactly one distinct one."""
    simd_types = {arg_type for arg_type in arg_types if isinstance(arg_type, SimdType)}
    return simd_types.pop() if len(simd_types) == 1 else None


def emit_operands(
    context: Context, builder: Builder, arg_types: Sequence[NumbaType], args: Values
) -> list[Value]:
    """Emit the cast of each of ``args`` to their common `SimdType`."""
    common_type = get_common_simd_type(*arg_types)
    assert common_type is not None
    return [
        emit_cast(context, builder, arg, arg_type, common_type)
        for arg, arg_type in zip(args, arg_types, strict=True)
    ]


def emit_element_pointer(
    context: Context,
    builder: Builder,
    arg_types: Sequence[NumbaType],
    args: Values,
    access_length: int,
) -> tuple[Value, Value]:
    """Emit a pointer to ``array[index]``, and the number of elements from it to the array's end.

    ``args`` starts with ``array`` and ``index``. Bounds checks cover ``access_length`` elements.
    """
    array_type, index_type = arg_types[:2]
    array_value, index_value = args[:2]
    assert array_type.layout == "C", "SIMD memory access requires a C-contiguous array"
    array = context.make_array(array_type)(context, builder, array_value)
    is_tuple = isinstance(index_type, types.BaseTuple)
    indices = unpack_tuple(builder, index_value) if is_tuple else [index_value]
    index_types = index_type if is_tuple else [index_type]
    shape = unpack_tuple(builder, array.shape)
    offset = INT64(0)
    for axis_length, axis_index, axis_type in zip(shape, indices, index_types, strict=True):
        axis_index = context.cast(builder, axis_index, axis_type, types.int64)
        offset = builder.add(builder.mul(offset, axis_length), axis_index)
    last_offset = builder.add(offset, INT64(access_length - 1))
    emit_bounds_check(context, builder, offset, array.nitems)
    emit_bounds_check(context, builder, last_offset, array.nitems)
    return builder.gep(array.data, [offset]), builder.sub(array.nitems, offset)


def emit_load(builder: Builder, pointer: Value, llvm_type: ir.Type) -> Value:
    """Emit an unaligned load."""
    return builder.load(builder.bitcast(pointer, llvm_type.as_pointer()), align=1)


def emit_store(builder: Builder, pointer: Value, value: Value) -> None:
    """Emit an unaligned store."""
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def is_integer_vector(vector: Value) -> bool:
    """Return whether the elements of ``vector`` are integers."""
    return isinstance(vector.type.element, IntType)


def make_int_vector_type(bit_width: int, n_lanes: int) -> ir.VectorType:
    """Return the LLVM type of a vector of ``n_lanes`` integers."""
    return ir.VectorType(IntType(bit_width), n_lanes)


def emit_bounds_check(context: Context, builder: Builder, index: Value, length: Value) -> None:
    """Emit a check that ``0 <= index < length``, if ``NUMBA_BOUNDSCHECK=1``."""
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, length)


def emit_alloca(builder: Builder, llvm_type: ir.Type, pointer_type: ir.Type) -> Value:
    """Emit the stack allocation of one ``llvm_type``, and cast its address to ``pointer_type``."""
    return builder.bitcast(cgutils.alloca_once(builder, llvm_type), pointer_type)


def emit_memcpy(
    builder: Builder, target: Value, source: Value, count: Value, dtype: NumbaType
) -> None:
    """Emit a copy of ``count`` elements of ``dtype`` from ``source`` to ``target``."""
    cgutils.raw_memcpy(builder, target, source, count, dtype.bitwidth // 8)


def register_binary_operator(
    functions: Iterable[Callable[..., object]], emit: Emitter, *, returns_mask: bool = False
) -> None:
    """Overload ``functions`` for two vectors, and for a vector and a scalar in either order."""

    def infer_return_type(first: NumbaType, second: NumbaType) -> SimdType | None:
        common_type = get_common_simd_type(first, second)
        if common_type and returns_mask:
            return SimdType(types.boolean, common_type.n_lanes)
        return common_type

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        first, second = emit_operands(context, builder, signature.args, args)
        return emit(builder, first, second)

    overloads = (SimdType, SimdType), (SimdType, types.Number), (types.Number, SimdType)
    for function in functions:
        extending.type_callable(function)(lambda context: infer_return_type)
        for arg_types in overloads:
            extending.lower_builtin(function, *arg_types)(codegen)


def register_unary_operator(function: Callable[..., object], emit: Emitter) -> None:
    """Overload ``function`` for a vector."""

    def infer_return_type(vector: NumbaType) -> SimdType | None:
        return get_common_simd_type(vector)

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return emit(builder, *args)

    extending.type_callable(function)(lambda context: infer_return_type)
    extending.lower_builtin(function, SimdType)(codegen)


def compile_to_assembly(
    emit: Emitter, arg_types: Sequence[ir.Type], triple: str, cpu: str, features: Iterable[str] = ()
) -> str:
    """Cross-compile ``emit(builder, *args)``, whose return type is ``arg_types[0]``."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(arg_types[0], arg_types), "emitted")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit(builder, *function.args))
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, ",".join(features))
    return machine.emit_assembly(binding.parse_assembly(str(module)))


# Compilation and caching.


class _KernelLibrary(JITCodeLibrary):
    """A code library that overrides LLVM's ``tune-cpu`` where it is slow for explicit SIMD.

    When tuning for Zen 3, LLVM unrolls loops until their accumulators spill from the registers,
    which costs up to 25% of the throughput. When tuning for Zen 2, it does not.
    """

    def add_ir_module(self, ir_module: ir.Module) -> None:
        if CPU_NAME == "znver3":
            for function in ir_module.functions:
                if not function.is_declaration:
                    # llvmlite's override of `add` rejects key-value attributes.
                    set.add(function.attributes, '"tune-cpu"="znver2"')
        super().add_ir_module(ir_module)


class _InlineLibrary(_KernelLibrary):
    """A code library that defers optimization and code generation to the callers that inline it."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Numba caches this copy, and links it into the callers.
        for function in self.get_defined_functions():
            function.linkage = "available_externally"
        super()._finalize_specific()


class InlineCompiler(compiler.Compiler):
    """The Numba compiler pipeline for ``@inline`` functions."""

    def compile_extra(self, func: Callable[..., Any]) -> compiler.CompileResult:
        """Compile ``func`` to LLVM IR only."""
        self.state.library = _InlineLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


class KernelCompiler(compiler.Compiler):
    """The Numba compiler pipeline for ``@kernel`` functions."""

    def compile_extra(self, func: Callable[..., Any]) -> compiler.CompileResult:
        """Compile ``func`` without garbage collection, which would take 10% of the compile time."""
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        with contextlib.ExitStack() as stack:
            if gc.isenabled():
                stack.callback(gc.enable)
                gc.disable()
            return super().compile_extra(func)


class _ChecksummedCacheFile(caching.IndexDataCacheFile):
    """Cache storage that treats an unwritable, unreadable or corrupt file as a cache miss.

    Each entry has a checksum, because corrupt machine code can unpickle without error. It also
    stores its key, because a failed write or a race between two processes can leave the index
    pointing to the file of another signature.
    """

    def save(self, key: object, data: object) -> None:
        payload = serialize.dumps((key, data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: object) -> object:
        with contextlib.suppress(Exception):  # Unpickling corrupt data can raise any exception.
            checksum, payload = super().load(key)
            if checksum == zlib.crc32(payload):
                saved_key, data = pickle.loads(payload)
                return data if saved_key == key else None
        return None

    def _load_index(self) -> dict[object, str]:
        with contextlib.suppress(Exception):
            return super()._load_index()
        return {}


class _ReadableDirectoryLocator(caching.UserProvidedCacheLocator):
    """Selects ``NUMBA_CACHE_DIR`` even if it is read-only, as in a container. Numba's does not."""

    def ensure_cache_path(self) -> None:
        os.makedirs(self.get_cache_path(), exist_ok=True)


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [_ReadableDirectoryLocator, *caching.CacheImpl._locator_classes]  # noqa: RUF012


class _KernelCache(caching.FunctionCache):
    """A function cache that uses `_ChecksummedCacheFile` and ignores write errors."""

    _impl_class = _KernelCacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedCacheFile(
            self.cache_path, self._impl.filename_base, source_stamp
        )

    def save_overload(self, sig: object, data: object) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


def enable_cache(dispatcher: Any) -> None:
    """Enable the disk cache of ``dispatcher``, if a writable cache directory exists."""
    with contextlib.suppress(RuntimeError, OSError, ValueError):
        dispatcher._cache = _KernelCache(dispatcher.py_func)
