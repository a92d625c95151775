"""Special functions for the kernels, of floats or of lanes.

numba calls the C library for ``exp`` and ``log``, one number at a time. These polynomial versions
are inlined instead, and use the processor's vector width. They are accurate to about 1e-14.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from mrpei.core.numerics.compiling import inline_kernel
from mrpei.core.numerics.lanes import LANE_COUNT, Lanes, call_intrinsic, define_elementwise

_LOG_2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(11, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(17, 0, -2))
_STIRLING_SERIES = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_DIGAMMA_SERIES = (1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
_MIN_SERIES_ARGUMENT = 10  # the last two hold for large arguments only
# Adding this rounds a float to an integer, which the low bits of the sum then hold.
_ROUNDING_BIAS = 1.5 * 2**52
_SQRT_HALF_BITS, _ROUNDING_BIAS_BITS = (
    np.array([math.sqrt(0.5), _ROUNDING_BIAS]).view(np.int64).tolist()
)
# Products of two results of `compute_exp` must not overflow or be subnormal, which is slow.
EXP_LIMIT = 300.0


def _cast_to_bits(builder: Any, x: Any) -> Any:
    integer, is_scalar = ir.IntType(64), x.type == ir.DoubleType()
    return builder.bitcast(x, integer if is_scalar else ir.VectorType(integer, LANE_COUNT))


@define_elementwise
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``, in one instruction where the processor has it."""
    return call_intrinsic("fmuladd", builder, a, b, c)


@define_elementwise
def _scale_by_exponent(builder: Any, x: Any, rounded: Any) -> Any:
    """Return ``x * 2 ** (rounded - _ROUNDING_BIAS)``."""
    exponent = _cast_to_bits(builder, rounded)
    bits = builder.add(_cast_to_bits(builder, x), builder.shl(exponent, exponent.type(52)))
    return builder.bitcast(bits, x.type)


@define_elementwise
def _round_log2(builder: Any, x: Any) -> Any:
    """Return ``round(log2(x)) + _ROUNDING_BIAS``."""
    bits = _cast_to_bits(builder, x)
    exponent = builder.ashr(builder.sub(bits, bits.type(_SQRT_HALF_BITS)), bits.type(52))
    return builder.bitcast(builder.add(exponent, bits.type(_ROUNDING_BIAS_BITS)), x.type)


@inline_kernel
def _evaluate_polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    value = multiply_add(coefficients[0], x, coefficients[1])
    for coefficient in coefficients[2:]:
        value = multiply_add(value, x, coefficient)
    return value


@inline_kernel
def compute_exp(x: Lanes) -> Lanes:
    """Return ``e ** x``, with ``x`` clipped to ``±EXP_LIMIT``."""
    x = min(max(x, -EXP_LIMIT), EXP_LIMIT)
    rounded = multiply_add(x, 1 / _LOG_2, _ROUNDING_BIAS)
    remainder = multiply_add(rounded - _ROUNDING_BIAS, -_LOG_2, x)
    return _scale_by_exponent(_evaluate_polynomial(_EXP_SERIES, remainder), rounded)


@inline_kernel
def compute_log(x: Lanes) -> Lanes:
    """Return the natural logarithm of a positive, finite, normal number."""
    exponent = _round_log2(x) - _ROUNDING_BIAS
    mantissa = _scale_by_exponent(x, _ROUNDING_BIAS - exponent)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _evaluate_polynomial(_ATANH_SERIES, ratio * ratio)
    return multiply_add(series, ratio, exponent * _LOG_2)


@inline_kernel
def compute_lgamma(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return the logarithm of the gamma function, and its derivative, for x in (0, 1e30)."""
    product, derivative = x * (x + 1), 2 * x + 1
    for step in range(2, _MIN_SERIES_ARGUMENT):
        derivative = multiply_add(derivative, x + step, product)
        product *= x + step
    x = x + _MIN_SERIES_ARGUMENT
    log_x, inverse = compute_log(x), 1 / x
    square = inverse * inverse
    stirling = (x - 0.5) * log_x - x + 0.5 * math.log(2 * math.pi)
    stirling += inverse * _evaluate_polynomial(_STIRLING_SERIES, square)
    digamma = log_x - inverse / 2 - square * _evaluate_polynomial(_DIGAMMA_SERIES, square)
    return stirling - compute_log(product), digamma - derivative / product
