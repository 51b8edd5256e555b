"""Spectra and delay lines."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Arguments, Case, normal, uniform

MEL = """
#[grad(wave)]
fn log_mel<T: Float>(wave: T[B, S], window: T[K], bank: T[M, K / 2 + 1], hop: Size) -> T[B, (S - K) / hop + 1, M] {
    let frame[b, t in 0..(S - K) / hop + 1, k] = window[k] * wave[b, t * hop + k];
    let phase[f in 0..K / 2 + 1, k in 0..K] = 6.283185307179586 * (f * k % K) / K;
    let real[b, t, f] = sum(k => frame[b, t, k] * cos(phase[f, k]));
    let imaginary[b, t, f] = sum(k => frame[b, t, k] * sin(phase[f, k]));
    let power[b, t, f] = real[b, t, f] * real[b, t, f] + imaginary[b, t, f] * imaginary[b, t, f];
    out[b, t, m] = natural_log(sum(f => bank[m, f] * power[b, t, f]) + 1e-6);
}
"""


def mel_inputs(samples: int, length: int, bands: int, hop: int) -> Arguments:
    centres = torch.linspace(0, 1, bands).square()[:, None] * (length // 2)
    bank = (1 - (torch.arange(length // 2 + 1) - centres).abs() / (2 + centres / 8)).relu()
    return normal(2, samples), torch.hann_window(length), bank, hop


def log_mel(wave: Tensor, window: Tensor, bank: Tensor, hop: int) -> Tensor:
    """This has a fast Fourier transform, and so less to do."""
    spectrum = torch.stft(wave, len(window), hop, window=window, center=False, return_complex=True)
    return (bank @ torch.view_as_real(spectrum).square().sum(-1) + 1e-6).log().mT


CHORUS = """
fn sinc(x) {
    let angle = 3.141592653589793 * x;
    if x == 0 { 1 } else { sin(angle) / angle }
}

#[grad(wave, delays, gains)]
fn chorus<T: Float>(wave: T[B, S], delays: T[V, S], gains: T[V]) -> T[B, S] {
    let whole[v, t] = floor(delays[v, t]);
    let offset[v, t, k in 0..8] = delays[v, t] - whole[v, t] + (3 - k);
    let lanczos[v, t, k] = sinc(offset[v, t, k]) * sinc(offset[v, t, k] / 4);
    let total[v, t] = sum(k => lanczos[v, t, k]);
    let voice[b, v, t] = sum(k => lanczos[v, t, k] * wave[b, t - whole[v, t] as i64 + 3 - k]) / total[v, t];
    out[b, t] = wave[b, t] + sum(v => gains[v] * voice[b, v, t]);
}
"""


def chorus_inputs(channels: int, samples: int, longest: int) -> Arguments:
    """No delay is nearly whole, where the slope of `sinc` cancels to nothing."""
    sweep = (torch.arange(samples) * torch.tensor([[1e-3], [7e-4], [4e-4]])).sin()
    delays = ((sweep + 1) * longest / 2).floor() + uniform(0.05, 0.95, 3, samples)
    return normal(channels, samples), delays, normal(3)


def chorus(wave: Tensor, delays: Tensor, gains: Tensor) -> Tensor:
    samples, steps = wave.shape[1], 3 - torch.arange(8)
    offsets = delays.frac()[..., None] + steps
    lanczos = offsets.sinc() * (offsets / 4).sinc()
    sources = ((torch.arange(samples) - delays.long())[..., None] + steps).clamp(-1, samples) + 1
    taps = F.pad(wave, (1, 1)).index_select(1, sources.flatten()).view(-1, *sources.shape)
    return wave + gains @ (taps * (lanczos / lanczos.sum(2, keepdim=True))).sum(3)


CASES = [
    Case("log_mel", MEL, log_mel, mel_inputs, (32_000, 400, 80, 160), (50, 12, 4, 5)),
    Case("chorus", CHORUS, chorus, chorus_inputs, (2, 96_000, 900), (2, 40, 9)),
]
