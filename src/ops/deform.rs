//! Deformable convolution, as in torchvision.

crate::kernel! {
    use std::sampling;

    /// `weight` times the blend of the four pixels around a point, with zeros outside. A NaN point gives NaN.
    fn sample(plane[H, W], y, x, weight) {
        let blend = sum(a in 0..2, b in 0..2 => {
            let (row, down) = linear(y, a);
            let (column, across) = linear(x, b);
            weight * down * across * plane[row, column]
        });
        if is_finite(y) && is_finite(x) { blend } else if y == y && x == x { 0 } else { y + x }
    }

    /// The samples that a deformable convolution multiplies by its weights, for a matrix product to finish.
    #[grad(input, offset, mask)]
    pub fn deform_columns<T: Float>(
        /// The channels of each of `G` offset groups.
        input: T[N, G, C, H, W],
        /// How far each tap of the filter moves at each output pixel, as (y, x).
        offset: T[N, G, KH, KW, 2, OH, OW],
        /// The factor of each of those samples. With no groups, they are 1.
        mask: T[N, M, KH, KW, OH, OW],
        /// From one output pixel to the next.
        stride: [SH, SW],
        /// From one tap to the next.
        dilation: [DH, DW],
        /// The row of the first output pixel's first tap: minus the padding.
        top: i64 = 0,
        /// Its column.
        left: i64 = 0,
    ) -> T[N, G, C, KH, KW, OH, OW] {
        require(M == G || M == 0, "`mask` has {} groups, but `offset` has {}", M, G);
        out[n, g in 0..G, c, i, j, p, q] = {
            let y = (top + p * SH + i * DH) + offset[n, g, i, j, 0, p, q];
            let x = (left + q * SW + j * DW) + offset[n, g, i, j, 1, p, q];
            sample(input[n, g, c], y, x, if M == 0 { 1 } else { mask[n, g, i, j, p, q] })
        };
    }

    /// A convolution whose taps move by given offsets, as torchvision's `deform_conv2d`.
    #[grad(input, offset, weight, bias, mask)]
    pub fn deform_conv2d<T: Float>(
        /// The feature maps.
        input: T[N, C, H, W],
        /// For each offset group and each tap of the filter, how far it moves, as (y, x).
        offset: T[N, F, OH, OW],
        /// The filters. There are `C / CG` groups of them.
        weight: T[O, CG, KH, KW],
        /// What to add to each output channel.
        bias: T[O],
        /// The factor of each sample, for each offset group and tap. With no channels, they are 1.
        mask: T[N, M, OH, OW],
        /// From one output pixel to the next.
        stride: [SH, SW],
        /// The zeros at both ends of each axis.
        padding: [PH, PW],
        /// From one tap to the next.
        dilation: [DH, DW],
    ) -> T[N, O, OH, OW] {
        let (groups, offset_groups) = (C / CG, F / (2 * KH * KW));
        require(
            groups > 0 && groups * CG == C && O % groups == 0,
            "{} filters of {} channels make no whole groups of {} channels", O, CG, C
        );
        require(
            offset_groups > 0 && offset_groups * (2 * KH * KW) == F && C % offset_groups == 0,
            "`offset` has {} channels, but must have {} for each of the groups that share {} channels", F, 2 * KH * KW, C
        );
        require(2 * M == F || M == 0, "`mask` has {} channels, but `offset` has {}", M, F);
        let (height, width) = ((H + 2 * PH - DH * (KH - 1) - 1 + SH) / SH, (W + 2 * PW - DW * (KW - 1) - 1 + SW) / SW);
        require(OH == height && OW == width, "`offset` is {} x {}, but the result is {} x {}", OH, OW, height, width);

        let column[n in 0..N, c in 0..C, i in 0..KH, j in 0..KW, p in 0..OH, q in 0..OW] = {
            let tap = (c / (C / offset_groups) * KH + i) * KW + j;
            let y = (p * SH - PH + i * DH) + offset[n, 2 * tap, p, q];
            let x = (q * SW - PW + j * DW) + offset[n, 2 * tap + 1, p, q];
            sample(input[n, c], y, x, if M == 0 { 1 } else { mask[n, tap, p, q] })
        };
        out[n, o, p, q] = sum(c, i, j => weight[o, c, i, j] * column[n, o / (O / groups) * CG + c, i, j, p, q]) + bias[o];
    }
}
