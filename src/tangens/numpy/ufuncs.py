"""The table of NumPy's ufuncs. Every name here is exported, so the imports have underscores."""

import numpy as _np

from tangens.core.boundary import release as _release
from tangens.numpy import ufunc_formulas as _formulas
from tangens.numpy.ufunc_calls import ufunc as _ufunc
from tangens.primitives import arithmetic as _arithmetic
from tangens.primitives import elementwise as _elementwise
from tangens.primitives import exponential as _exponential
from tangens.primitives import hyperbolic as _hyperbolic
from tangens.primitives import logic as _logic
from tangens.primitives import representation as _representation
from tangens.primitives import roots as _roots
from tangens.primitives import trigonometric as _trigonometric
from tangens.primitives.squares import square as _square

add = _ufunc(_np.add, _arithmetic.add)
subtract = _ufunc(_np.subtract, _arithmetic.subtract)
multiply = _ufunc(_np.multiply, _elementwise.multiply)
divide = true_divide = _ufunc(_np.divide, _arithmetic.divide)
floor_divide = _ufunc(_np.floor_divide, _arithmetic.floor_divide)
remainder = mod = _ufunc(_np.remainder, _arithmetic.remainder)
fmod = _ufunc(_np.fmod, _arithmetic.fmod)
divmod = _ufunc(_np.divmod, lambda x, y: (floor_divide(x, y), remainder(x, y)))
reciprocal = _ufunc(_np.reciprocal, _formulas.reciprocal)
power = pow = _ufunc(_np.power, _formulas.power)
float_power = _ufunc(_np.float_power, _formulas.power)
negative = _ufunc(_np.negative, _elementwise.negative)
positive = _ufunc(_np.positive, _release)
square = _ufunc(_np.square, _square)
sqrt = _ufunc(_np.sqrt, _arithmetic.sqrt)
cbrt = _ufunc(_np.cbrt, _roots.cbrt)
hypot = _ufunc(_np.hypot, _formulas.hypot)
absolute = abs = _ufunc(_np.absolute, _formulas.magnitude)
fabs = _ufunc(_np.fabs, _formulas.magnitude)
heaviside = _ufunc(_np.heaviside, _formulas.heaviside)
sign = _ufunc(_np.sign, _formulas.sign)
copysign = _ufunc(_np.copysign, _arithmetic.copysign)
maximum = _ufunc(_np.maximum, _arithmetic.maximum)
minimum = _ufunc(_np.minimum, _arithmetic.minimum)
fmax = _ufunc(_np.fmax, _formulas.ignoring_nan(_arithmetic.maximum))
fmin = _ufunc(_np.fmin, _formulas.ignoring_nan(_arithmetic.minimum))
gcd = _ufunc(_np.gcd, _formulas.gcd)
lcm = _ufunc(_np.lcm, _formulas.lcm)

signbit = _ufunc(_np.signbit, _representation.signbit)
ldexp = _ufunc(_np.ldexp, _representation.ldexp)
frexp = _ufunc(_np.frexp, _representation.frexp)
modf = _ufunc(_np.modf, _representation.modf)
nextafter = _ufunc(_np.nextafter, _representation.nextafter)
spacing = _ufunc(_np.spacing, _representation.spacing)

floor = _ufunc(_np.floor, _formulas.rounding(_arithmetic.floor))
ceil = _ufunc(_np.ceil, _formulas.rounding(_arithmetic.ceil))
trunc = _ufunc(_np.trunc, _formulas.rounding(_arithmetic.trunc))
rint = _ufunc(_np.rint, _formulas.rounding(_arithmetic.rint))

exp = _ufunc(_np.exp, _exponential.exp)
exp2 = _ufunc(_np.exp2, _exponential.exp2)
expm1 = _ufunc(_np.expm1, _exponential.expm1)
log = _ufunc(_np.log, _exponential.log)
log2 = _ufunc(_np.log2, _exponential.log2)
log10 = _ufunc(_np.log10, _exponential.log10)
log1p = _ufunc(_np.log1p, _exponential.log1p)
logaddexp = _ufunc(_np.logaddexp, _exponential.logaddexp)
logaddexp2 = _ufunc(_np.logaddexp2, _exponential.logaddexp2)

sinh = _ufunc(_np.sinh, _hyperbolic.sinh)
cosh = _ufunc(_np.cosh, _hyperbolic.cosh)
tanh = _ufunc(_np.tanh, _exponential.tanh)
arcsinh = asinh = _ufunc(_np.arcsinh, _hyperbolic.arcsinh)
arccosh = acosh = _ufunc(_np.arccosh, _hyperbolic.arccosh)
arctanh = atanh = _ufunc(_np.arctanh, _hyperbolic.arctanh)

sin = _ufunc(_np.sin, _trigonometric.sin)
cos = _ufunc(_np.cos, _trigonometric.cos)
tan = _ufunc(_np.tan, _trigonometric.tan)
arcsin = asin = _ufunc(_np.arcsin, _trigonometric.arcsin)
arccos = acos = _ufunc(_np.arccos, _trigonometric.arccos)
arctan = atan = _ufunc(_np.arctan, _trigonometric.arctan)
arctan2 = atan2 = _ufunc(_np.arctan2, _trigonometric.arctan2)
deg2rad = _ufunc(_np.deg2rad, _formulas.radians)
radians = _ufunc(_np.radians, _formulas.radians)
rad2deg = _ufunc(_np.rad2deg, _formulas.degrees)
degrees = _ufunc(_np.degrees, _formulas.degrees)

equal = _ufunc(_np.equal, _formulas.comparison(_logic.equal))
not_equal = _ufunc(_np.not_equal, _formulas.comparison(_logic.not_equal))
less = _ufunc(_np.less, _formulas.comparison(_logic.less))
less_equal = _ufunc(_np.less_equal, _formulas.comparison(_logic.less_equal))
greater = _ufunc(_np.greater, _formulas.comparison(_logic.less, flipped=True))
greater_equal = _ufunc(_np.greater_equal, _formulas.comparison(_logic.less_equal, flipped=True))
isnan = _ufunc(_np.isnan, lambda x: _logic.not_equal(x, x))
isinf = _ufunc(_np.isinf, _formulas.isinf)
isfinite = _ufunc(_np.isfinite, _formulas.isfinite)

logical_and = _ufunc(_np.logical_and, _formulas.logical(_logic.bitwise_and))
logical_or = _ufunc(_np.logical_or, _formulas.logical(_logic.bitwise_or))
logical_xor = _ufunc(_np.logical_xor, _formulas.logical(_logic.bitwise_xor))
logical_not = _ufunc(_np.logical_not, _formulas.logical(_logic.invert))
bitwise_and = _ufunc(_np.bitwise_and, _logic.bitwise_and)
bitwise_or = _ufunc(_np.bitwise_or, _logic.bitwise_or)
bitwise_xor = _ufunc(_np.bitwise_xor, _logic.bitwise_xor)
invert = bitwise_invert = bitwise_not = _ufunc(_np.invert, _logic.invert)
bitwise_count = _ufunc(_np.bitwise_count, _formulas.bitwise_count)
left_shift = bitwise_left_shift = _ufunc(_np.left_shift, _logic.left_shift)
right_shift = bitwise_right_shift = _ufunc(_np.right_shift, _logic.right_shift)
