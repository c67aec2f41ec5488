"""Which types a product takes, multiplies in and gives."""

from cubepy import (
    DType,
    DTypeError,
    TensorHandle,
    bf16,
    e4m3,
    e5m2,
    f16,
    f32,
    f64,
    i8,
    i32,
    i64,
    tf32,
)

FP8 = (e4m3, e5m2)
FLOATS = (*FP8, f16, bf16, f32, f64)
#: From the narrowest to the widest. Each holds all the values of those on lower rungs.
_RUNGS: dict[DType, int] = {i8: 0, e4m3: 0, e5m2: 0, f16: 1, bf16: 1, f32: 2, f64: 3}
_RESULTS: dict[DType, DType] = {i8: i32, e4m3: bf16, e5m2: bf16, tf32: f32}


def require_array(name: str, argument: object, dtypes: tuple[DType, ...] = ()) -> TensorHandle:
    """The handle of an argument that must be an array, of one of `dtypes` if any are given."""
    if not isinstance(argument, TensorHandle):
        raise DTypeError(
            f"{name} is a {type(argument).__name__}, not an array; "
            "pass a NumPy array, a torch tensor or another array that speaks DLPack"
        )
    if dtypes and argument.dtype not in dtypes:
        raise DTypeError(
            f"{name} is {argument.dtype.name} ({argument.dtype.numpy}); "
            f"use {', '.join(dtype.name for dtype in dtypes)}"
        )
    return argument


def require_operand(name: str, argument: object) -> TensorHandle:
    """The handle of an array that can be multiplied."""
    return require_array(name, argument, (f64, f32, f16, bf16, *FP8, i8))


def promoted(a: DType, b: DType) -> DType:
    """The narrowest type that holds the values of both."""
    if a is b or _RUNGS[a] != _RUNGS[b]:
        return max(a, b, key=_RUNGS.__getitem__)
    return f32 if _RUNGS[a] else bf16


def multiplied_in(a: DType, b: DType, allow_tf32: bool) -> DType:
    """The type that two operands are multiplied in."""
    dtype = promoted(a, b)
    return tf32 if allow_tf32 and dtype is f32 else dtype


def result_dtype(multiplied: DType, asked: object, out: TensorHandle | None) -> DType:
    """The type of the result: that of `out`, else `asked`, else the operands'."""
    usual = _RESULTS.get(multiplied, multiplied)
    dtype = usual if asked is None else DType.of(asked)
    if out is not None and asked is not None and out.dtype is not dtype:
        raise DTypeError(f"out is {out.dtype.name} but out_dtype is {dtype.name}; pass only one")
    name, dtype = ("out_dtype", dtype) if out is None else ("out", out.dtype)
    allowed = (*FLOATS, i32, i64) if multiplied is i8 else FLOATS
    if dtype not in allowed:
        raise DTypeError(
            f"{name} is {dtype.name}, which cannot hold a product of {multiplied.name}; "
            f"use {', '.join(each.name for each in allowed)}"
        )
    return dtype
