// The helpers that every kernel can call. The compiler knows none of them by name.

const PI = 3.141592653589793;
const INFINITY = 1e999;

/// False for NaN and the infinities.
fn is_finite(x) {
    x - x == 0
}

/// `x`, held to `low..=high`. NaN stays NaN, and the gradient passes at the bounds.
fn clamp(x, low, high) {
    if x < low { low } else if x > high { high } else { x }
}

/// The index and weight of tap 0 or 1 of linear interpolation at `x`, on an axis of `size` with the edges repeated.
fn linear_tap(x, size, tap) {
    let at = clamp(x, 0, size - 1);
    let low = at as i64;
    (min(low + tap, size - 1), if tap == 0 { 1 - (at - low) } else { at - low })
}

/// The blend of the four pixels around (`y`, `x`); zero outside [-1, H] x [-1, W], where nothing is read.
fn bilinear(plane[H, W], y, x) {
    sum(a in 0..2, b in 0..2 => {
        let (row, row_weight) = linear_tap(y, H, a);
        let (column, column_weight) = linear_tap(x, W, b);
        if y >= -1 && y <= H && x >= -1 && x <= W { row_weight * column_weight * plane[row, column] } else { 0 }
    })
}

fn ln(x) {
    log2(x) * 0.6931471805599453
}

/// `x` to the power `y`. Small whole powers are products. Of a negative `x`, only whole powers are numbers.
fn pow(x, y) {
    // An `if` gives its branches one type.
    let (base, power) = if true { (x, y) } else { (y, x) };
    let (n, is_whole) = (abs(power) as i64, power == floor(power));
    let x2 = 1.0 * base * base;
    let x4 = x2 * x2;
    let x8 = x4 * x4;
    let x16 = x8 * x8;
    let product = (if n & 1 != 0 { base } else { 1.0 }) * (if n & 2 != 0 { x2 } else { 1 }) * (if n & 4 != 0 { x4 } else { 1 })
        * (if n & 8 != 0 { x8 } else { 1 }) * (if n & 16 != 0 { x16 } else { 1 }) * (if n & 32 != 0 { x16 * x16 } else { 1 });
    // This is 1, and carries the slope in `y`.
    let growth = if base > 0 && is_finite(base) { exp((power - detach(power)) * ln(base)) } else { 1 };
    let size = exp(power * ln(abs(base)));
    let is_negative = (base < 0 || 1.0 / base < 0) && is_whole && power / 2.0 != floor(power / 2.0);
    let signed = if is_negative { -size } else { size };
    if is_whole && n < 64 {
        (if power < 0 { 1 / product } else { product }) * growth
    } else if base == 0 || !is_finite(base) {
        detach(signed)
    } else if (base == 1 && !is_finite(power)) || (base == -1 && abs(power) == INFINITY) {
        1
    } else if base < 0 && !is_whole {
        detach(sqrt(base))
    } else {
        signed
    }
}

fn sigmoid(x) {
    let small = exp(if x < 0 { x } else { -x });
    (if x < 0 { small } else { 1 }) / (1 + small)
}

/// Near zero, where the exponentials would cancel, it is the Pade approximant of order 7 over 8.
fn tanh(x) {
    let (s, small) = (x * x, exp(-2 * abs(x)));
    if abs(x) < 0.625 {
        x - x * s * (675675.0 + s * (45045 + s * (594 + s))) / (2027025.0 + s * (945945 + s * (51975 + s * (630 + s))))
    } else {
        (if x < 0 { small - 1 } else { 1 - small }) / (1 + small)
    }
}

/// The angle of the point (`x`, `y`), from -PI to PI. The sign of a zero counts.
fn atan2(y, x) {
    let (y, x) = if true { (y, x) } else { (x, y) };
    let (y, x) = if abs(x) == INFINITY && abs(y) == INFINITY { (clamp(y, -1.0, 1.0), clamp(x, -1.0, 1.0)) } else { (y, x) };
    let (is_left, is_below) = (x < 0 || 1.0 / x < 0, y < 0 || 1.0 / y < 0);
    let is_steep = abs(y) > abs(x);
    let slope = if is_steep { 1.0 * x / y } else if x == 0 { detach(1.0 * y) } else { 1.0 * y / x };
    let angle = atan(slope);
    if is_steep {
        if is_below { -1.5707963267948966 - angle } else { 1.5707963267948966 - angle }
    } else if is_left {
        if is_below { angle - PI } else { angle + PI }
    } else {
        angle
    }
}

fn acos(x) {
    2 * atan2(sqrt(1 - x), sqrt(1 + x))
}

/// Chebyshev fits: of `erf(x) / x` below 1, and of `(1 - erf(x)) * exp(x * x)` from there to 6.
fn erf(x) {
    let (s, size) = (x * x, min(abs(x), 6.0));
    let near = 1.6447424703317362e-06 + s * (-1.6208483801871705e-07
        + s * (1.3720064546777686e-08 + s * -7.795898827002142e-10));
    let near = 0.0052239776071164225 + s * (-0.0008548325975389692
        + s * (0.00012055294904839707 + s * (-1.492473690741966e-05 + s * near)));
    let near = 1.1283791670955126 + s * (-0.37612638903183543
        + s * (0.11283791670945006 + s * (-0.02686617064323777 + s * near)));
    let t = (size - 3) / (size + 3);
    let far = -8.00978093907608e-06 + t * (2.0135111426447427e-06
        + t * (1.2755818949624478e-06 + t * 3.381355142042904e-09));
    let far = -0.0005970624964924544 + t * (4.525434558991009e-05
        + t * (6.406279226046039e-05 + t * (-1.2845780030775907e-05 + t * far)));
    let far = 0.07166583719747308 + t * (-0.024392499318915004
        + t * (0.004269136356961225 + t * (0.0007077464666941425 + t * far)));
    let far = 0.17900115118138996 + t * (-0.3262335600430372
        + t * (0.24560380171233487 + t * (-0.15011593650077898 + t * far)));
    let rest = exp(-size * size) * far;
    if abs(x) < 1 { x * near } else if x < 0 { rest - 1 } else { 1 - rest }
}
