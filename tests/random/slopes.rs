//! Checks a backward against finite differences of its forward, and forward mode against the backward, in `f64`.

use fastrand::Rng;
use gatherfuse::{DType, Kernel, ParamKind};

use crate::data::{Argument, Data};
use crate::run::{Mode, run};

const STEP: f64 = 1e-7;

/// The position of the output that each incoming gradient belongs to.
fn seeded(backward: &Kernel) -> impl Iterator<Item = usize> {
    fn output(kind: &ParamKind) -> Option<usize> {
        match kind {
            ParamKind::Tensor { gradient_of, .. } => *gradient_of,
            ParamKind::List(part) => output(part),
            _ => None,
        }
    }
    backward.params().iter().map_while(|param| output(&param.kind))
}

fn noise_like(data: &Data, rng: &mut Rng) -> Data {
    Data::of_floats(data.dtype, data.shape.clone(), || 2.0 * rng.f64() - 1.0)
}

/// Noise for the gradients of `outputs`, and then the forward's `arguments`.
pub fn backward_arguments(
    backward: &Kernel,
    outputs: &[Argument],
    arguments: &[Argument],
    rng: &mut Rng,
) -> Vec<Argument> {
    let incoming = seeded(backward).map(|output| outputs[output].map(|data| noise_like(data, rng)));
    incoming.chain(arguments.iter().cloned()).collect()
}

/// Noise for the tangents of the parameters `wanted`, and then the forward's `arguments`.
pub fn tangent_arguments(wanted: &[usize], arguments: &[Argument], rng: &mut Rng) -> Vec<Argument> {
    let tangents = wanted.iter().map(|&at| arguments[at].map(|data| noise_like(data, rng)));
    tangents.chain(arguments.iter().cloned()).collect()
}

/// Forward mode is the transpose of the backward: `T(v) . g = v . B(g)`.
pub fn check_tangent(kernel: &Kernel, wanted: &[usize], arguments: &[Argument], rng: &mut Rng) -> Result<(), String> {
    let (backward, tangent) = (kernel.backward_for(wanted).unwrap(), kernel.tangent_for(wanted).unwrap());
    let Ok(outputs) = run(kernel, arguments, Mode::Interpreted, rng) else { return Ok(()) };
    let incoming = backward_arguments(backward, &Argument::each(&outputs), arguments, rng);
    let direction = tangent_arguments(wanted, arguments, rng);
    let mut terms = |kernel, arguments, others: &[Argument]| {
        let results = run(kernel, arguments, Mode::Interpreted, rng).map_err(|error| error.to_string())?;
        let others = others.iter().flat_map(Argument::tensors).flat_map(Data::floats);
        Ok::<_, String>(Vec::from_iter(results.iter().flat_map(Data::floats).zip(others).map(|(a, b)| a * b)))
    };
    let (left, right) = (terms(tangent, &direction, &incoming)?, terms(backward, &incoming, &direction)?);
    let scale = 1.0 + left.iter().chain(&right).map(|term| term.abs()).sum::<f64>();
    let [left, right] = [left, right].map(|terms| terms.iter().sum::<f64>());
    if (left - right).abs() <= 1e-10 * scale { Ok(()) } else { Err(format!("its product is {left}, not {right}")) }
}

/// Holds the backward of a backward, for all of its inputs, to finite differences.
pub fn check_second(kernel: &Kernel, wanted: &[usize], arguments: &[Argument], rng: &mut Rng) -> Result<bool, String> {
    let backward = kernel.backward_for(wanted).unwrap();
    let Ok(outputs) = run(kernel, arguments, Mode::Interpreted, rng) else { return Ok(false) };
    let gradients = Vec::from_iter(wanted.iter().map(|&at| arguments[at].clone()));
    let arguments = backward_arguments(backward, &Argument::each(&outputs), arguments, rng);
    check(backward, &Vec::from_iter(backward.differentiable()), &arguments, &gradients, rng)
}

/// Compares slopes along one random direction of the parameters `wanted`. Gives `false` if it is too near a kink to tell.
///
/// The outputs are [grouped](Argument::grouped) as `likes` are.
pub fn check(
    kernel: &Kernel,
    wanted: &[usize],
    arguments: &[Argument],
    likes: &[Argument],
    rng: &mut Rng,
) -> Result<bool, String> {
    let backward = kernel.backward_for(wanted).unwrap();
    let direction: Vec<_> = wanted.iter().map(|&at| arguments[at].map(|data| noise_like(data, rng))).collect();
    let [Ok(behind), Ok(here), Ok(ahead)] = [-STEP, 0.0, STEP].map(|step| {
        let mut moved = arguments.to_vec();
        for (&at, along) in wanted.iter().zip(&direction) {
            let mut along = along.tensors().iter().flat_map(Data::floats);
            moved[at] = moved[at].map(|data| {
                let mut values = data.floats().map(|x| x + step * along.next().unwrap());
                Data::of_floats(DType::F64, data.shape.clone(), || values.next().unwrap())
            });
        }
        run(kernel, &moved, Mode::Interpreted, rng).map(|outputs| Argument::grouped(&outputs, likes))
    }) else {
        return Ok(false);
    };
    let arguments = backward_arguments(backward, &here, arguments, rng);
    let gradients = run(backward, &arguments, Mode::Interpreted, rng).map_err(|error| error.to_string())?;
    let along = direction.iter().flat_map(Argument::tensors).flat_map(Data::floats);
    let computed: f64 = gradients.iter().flat_map(Data::floats).zip(along).map(|(a, b)| a * b).sum();

    let (mut measured, mut bend, mut scale) = (0.0, 0.0, 1.0);
    for (output, incoming) in seeded(backward).zip(&arguments) {
        let floats = |of: &Argument| Vec::from_iter(of.tensors().iter().flat_map(Data::floats));
        let points = floats(&behind[output]).into_iter().zip(floats(&here[output])).zip(floats(&ahead[output]));
        for (((behind, here), ahead), weight) in points.zip(floats(incoming)) {
            let (left, right) = ((here - behind) / STEP, (ahead - here) / STEP);
            measured += weight * (left + right) / 2.0;
            bend += (left - right).abs();
            scale += left.abs().min(right.abs()) + 0.01 * here.abs();
        }
    }
    match (bend <= 1e-5 * scale, (measured - computed).abs() <= 1e-5 * scale) {
        (true, false) => Err(format!("the backward gives a slope of {computed}, not {measured}")),
        (is_smooth, _) => Ok(is_smooth),
    }
}
