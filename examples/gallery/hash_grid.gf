const PRIME_Y = 2654435761;
const PRIME_Z = 805459861;

/// The index and the weight of the lower (0) or upper (1) corner along one axis.
fn corner(x, upper) {
    (floor(x) as i64 + upper, if upper == 0 { 1 - (x - floor(x)) } else { x - floor(x) })
}

/// Encodes points of the unit cube by trilinear interpolation in a hash table for each resolution.
#[grad(tables, points)]
fn hash_grid<T: Float>(tables: T[L, S, 2], points: T[P, 3], resolution: i64[L]) -> T[P, L, 2] {
    require(S > 0 && S & (S - 1) == 0, "a table has {} entries, which is no power of two", S);
    out[p, l, f] = sum(a in 0..2, b in 0..2, c in 0..2 => {
        let (x, wx) = corner(points[p, 0] * resolution[l], a);
        let (y, wy) = corner(points[p, 1] * resolution[l], b);
        let (z, wz) = corner(points[p, 2] * resolution[l], c);
        wx * wy * wz * tables[l, (x ^ y * PRIME_Y ^ z * PRIME_Z) & (S - 1), f]
    });
}
