//! Losses over the pixels of images.

crate::kernel! {
    /// The negative log likelihood of each pixel's class, added up as in PyTorch's `nll_loss`, and the sum of its weights.
    pub fn nll_loss<T: Float>(
        /// The logarithm of each class's probability.
        input: T[N, C, H, W],
        /// The class of each pixel.
        target: i64[N, H, W],
        /// The weight of each class, or nothing for weights of 1.
        weight: T[K],
        /// The target of pixels that do not count.
        ignore_index: i64 = -100,
        /// Whether to divide by the sum of the weights.
        mean: bool = false,
    ) -> (loss: T[], total_weight: T[]) {
        require(K == C || K == 0, "`weight` has {} classes, but `input` has {}", K, C);
        let counts[n, y, x] = target[n, y, x] != ignore_index;
        require[n, y, x](
            !counts[n, y, x] || (target[n, y, x] >= 0 && target[n, y, x] < C),
            "Target {} is out of bounds.", target[n, y, x]
        );
        let share[n, y, x] = if !counts[n, y, x] { 0.0 } else if K == 0 { 1.0 } else { weight[target[n, y, x]] };
        let weights = sum(n, y, x => share[n, y, x]);
        let total = sum(n, y, x => if counts[n, y, x] { -share[n, y, x] * input[n, target[n, y, x], y, x] } else { 0 });
        loss = if mean { total / weights } else { total };
        total_weight = weights;
    }
}
