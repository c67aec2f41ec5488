"""The element types that tiles stage and sum in."""

from cubepy import DType, InvalidConfigError, f32, f64, i32, tf32


def sum_dtype(dtype: DType) -> DType:
    """The type that products of `dtype` are summed in."""
    return i32 if dtype.is_integer else f64 if dtype is f64 else f32


def staged_dtype(dtype: DType) -> DType:
    """The type that a stage holds. It keeps tf32 as f32, so that copies need not convert."""
    return f32 if dtype is tf32 else dtype


def multiplied_dtype(staged: DType) -> DType:
    """The type that tensor cores take a stage's elements for."""
    return tf32 if staged is f32 else staged


def check_tensor_core_dtype(tile: object, dtype: DType) -> None:
    """Refuses f32, which tensor cores would round."""
    if dtype is f32:
        raise InvalidConfigError(
            f"{tile} would round f32 to tf32; pass tf32=True to allow that, or use a Register tile"
        )
