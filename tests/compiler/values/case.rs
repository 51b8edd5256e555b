//! A kernel with its arguments, and the checks that every test of values goes through.

use std::ops::Range;
use std::rc::Rc;

use gatherfuse::{Arg, Call, DType, Error, Kernel, Tensor};

use super::data::{are_close, are_same, exact, floats, noise, tensor};
use crate::backend;

#[derive(Clone)]
enum Input {
    Tensor(Rc<Tensor>),
    List(Vec<Rc<Tensor>>),
    Option(Arg<'static>),
}

impl Input {
    fn tensors(&self) -> &[Rc<Tensor>] {
        match self {
            Input::Tensor(tensor) => std::slice::from_ref(tensor),
            Input::List(tensors) => tensors,
            Input::Option(_) => &[],
        }
    }
}

#[derive(Clone)]
#[must_use]
pub struct Case {
    kernel: &'static Kernel,
    inputs: Vec<Input>,
}

/// The first kernel of `source`, with no arguments yet.
#[track_caller]
pub fn case(source: &str) -> Case {
    let kernels = gatherfuse::compile(source).unwrap_or_else(|error| panic!("{error}"));
    Case { kernel: &kernels.leak()[0], inputs: vec![] }
}

/// Arguments.
impl Case {
    pub fn with(&self, tensor: impl Into<Tensor>) -> Case {
        self.and(Input::Tensor(Rc::new(tensor.into())))
    }

    pub fn list(&self, dtype: DType, values: &[f64]) -> Case {
        self.with(tensor(dtype, &[values.len()], values))
    }

    pub fn noise(&self, dtype: DType, shape: &[usize], range: Range<f64>) -> Case {
        self.with(noisy(self.inputs.len(), dtype, shape, range))
    }

    pub fn tensors(&self, tensors: impl IntoIterator<Item = impl Into<Tensor>>) -> Case {
        self.and(Input::List(tensors.into_iter().map(|tensor| Rc::new(tensor.into())).collect()))
    }

    /// A list of tensors of these shapes, with elements in -1..1.
    pub fn noises(&self, dtype: DType, shapes: &[impl AsRef<[usize]>]) -> Case {
        self.tensors((50..).zip(shapes).map(|(seed, shape)| noisy(seed, dtype, shape.as_ref(), -1.0..1.0)))
    }

    pub fn option(&self, arg: Arg<'static>) -> Case {
        self.and(Input::Option(arg))
    }

    /// With each stage of over `bytes` taken in chunks.
    pub fn with_stage_limit(&self, bytes: usize) -> Case {
        let kernel = gatherfuse_runtime::testing::with_stage_limit(self.kernel, bytes);
        Case { kernel: Box::leak(Box::new(kernel)), inputs: self.inputs.clone() }
    }

    pub fn call(&self) -> Call<'_, Vec<Tensor>> {
        self.kernel.call(self.args())
    }

    pub fn plan(&self) -> String {
        self.call().explain().unwrap()
    }

    fn and(&self, input: Input) -> Case {
        Case { kernel: self.kernel, inputs: [self.inputs.clone(), vec![input]].concat() }
    }

    /// The backward at these arguments, with every incoming gradient 1.
    pub fn backward_of_sum(&self) -> Case {
        self.backward_with(1.0..1.0)
    }

    /// The backward at these arguments, with noise for the incoming gradients.
    pub fn backward(&self) -> Case {
        self.backward_with(-1.0..1.0)
    }

    fn backward_with(&self, range: Range<f64>) -> Case {
        let mut backward = Case { kernel: self.kernel.backward().expect("there is a `#[grad]`"), inputs: vec![] };
        for output in self.outputs_with_gradients() {
            backward = backward.noise(output.dtype(), output.shape(), range.clone());
        }
        backward.inputs.extend(self.inputs.clone());
        backward
    }

    /// Forward mode at these arguments, with noise for the tangents.
    pub fn tangent(&self) -> Case {
        let mut tangent = Case { kernel: self.kernel.tangent().expect("there is a `#[grad]`"), inputs: vec![] };
        for position in self.kernel.differentiable() {
            tangent = match &self.inputs[position] {
                Input::Tensor(tensor) => tangent.noise(tensor.dtype(), tensor.shape(), -1.0..1.0),
                list => tangent.noises(DType::F64, &Vec::from_iter(list.tensors().iter().map(|it| it.shape()))),
            };
        }
        tangent.inputs.extend(self.inputs.clone());
        tangent
    }

    /// The kernel that keeps its searches and sums, and its backward at the gradients of [`backward`](Self::backward).
    pub fn keeping(&self) -> (Case, Case) {
        let forward = Case { kernel: self.kernel.keeping().expect("there is something to keep"), ..self.clone() };
        let backward = Case { kernel: forward.kernel.backward().unwrap(), ..self.backward() };
        let kept = forward.interpret().unwrap().split_off(self.kernel.outputs().len());
        (forward, kept.into_iter().fold(backward, |backward, kept| backward.with(kept)))
    }

    pub fn kernel(&self) -> &'static Kernel {
        self.kernel
    }

    fn outputs_with_gradients(&self) -> Vec<Tensor> {
        let params = self.kernel.backward().unwrap().params();
        let incoming = &params[..params.len() - self.inputs.len()];
        let has_one = |name| incoming.iter().any(|param| param.doc == format!("The gradient of `{name}`."));
        let outputs = self.kernel.outputs().zip(self.interpret().unwrap());
        outputs.filter(|&(name, _)| has_one(name)).map(|(_, output)| output).collect()
    }

    fn args(&self) -> Vec<Arg<'_>> {
        let args = self.inputs.iter().map(|input| match input {
            Input::Tensor(tensor) => Arg::from(&**tensor),
            Input::List(tensors) => Arg::List(tensors.iter().map(|tensor| Arg::from(&**tensor)).collect()),
            Input::Option(arg) => arg.clone(),
        });
        args.collect()
    }

    pub fn interpret(&self) -> Result<Vec<Tensor>, Error> {
        self.call().interpreted().run()
    }
}

/// Checks.
impl Case {
    /// Every mode is close to the interpreter, and those of one group have the same bits.
    #[track_caller]
    pub fn agrees(&self) {
        self.compare(are_close);
    }

    /// Every mode has the interpreter's bits.
    #[track_caller]
    pub fn agrees_exactly(&self) {
        self.compare(|a, b| exact(a) == exact(b));
    }

    /// Every mode gives these elements, in row-major order for each output. The sign of a zero is not compared.
    #[track_caller]
    pub fn gives(&self, expected: &[&[f64]]) {
        let same = |a: &[f64], b: &[f64]| a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| are_same(a, b));
        let found: Vec<_> = self.interpret().unwrap().iter().map(floats).collect();
        let is_right = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| same(a, b));
        assert!(is_right, "{} gives {found:?}, not {expected:?}", self.kernel);
        self.compare(|a, b| if a.dtype().is_float() { same(&floats(a), &floats(b)) } else { exact(a) == exact(b) });
    }

    /// In every mode, each element of the first output is within 1e-5 of `expected`.
    #[track_caller]
    pub fn is_near(&self, expected: f64) {
        backend::GROUPS.iter().for_each(|modes| self.is_near_in(modes, expected));
    }

    #[track_caller]
    pub fn is_near_when_fused(&self, expected: f64) {
        self.is_near_in(backend::GROUPS[0], expected);
    }

    #[track_caller]
    fn is_near_in(&self, modes: &[backend::Mode], expected: f64) {
        let runs = modes.iter().map(|&mode| backend::run(self.kernel, self.args(), mode));
        let runs = Vec::from_iter(runs.chain([self.interpret()]).map(|run| floats(&run.unwrap()[0])));
        for found in &runs {
            let is_near = !found.is_empty() && found.iter().all(|x| (x / expected - 1.0).abs() < 1e-5);
            assert!(is_near, "{}: {modes:?} and the interpreter give {runs:?}, not {expected}", self.kernel);
        }
        assert!(runs[..modes.len()].iter().all(|found| *found == runs[0]), "{}: {runs:?}", self.kernel);
    }

    /// Every mode refuses the data with this message.
    #[track_caller]
    pub fn fails(&self, message: &str) {
        let expected = Some(Error::Data { kernel: self.kernel.name().into(), message: message.into() });
        for mode in backend::GROUPS.concat() {
            assert_eq!(backend::run(self.kernel, self.args(), mode).err(), expected, "{mode:?}");
        }
        assert_eq!(self.interpret().err(), expected, "interpreted");
    }

    /// All modes agree, forward and backward, and each gradient matches a finite difference. The data must be `f64`.
    #[track_caller]
    pub fn differentiates(&self) {
        const STEP: f64 = 1e-6;
        let backward = self.backward();
        self.agrees();
        backward.agrees();
        let mut gradients = backward.interpret().unwrap().into_iter();
        for name in backward.kernel.outputs() {
            let is_input = |param: &gatherfuse::Param| name.trim_end_matches('2') == format!("grad_{}", param.name);
            let position = self.kernel.params().iter().position(is_input).unwrap();
            let loss = |step| dot_all(&self.moved(position, step).outputs_with_gradients(), &backward.inputs);
            let measured = (loss(STEP) - loss(-STEP)) / (2.0 * STEP);
            let own = gradients.by_ref().take(self.inputs[position].tensors().len());
            let computed = dot(own.flat_map(|gradient| floats(&gradient)).collect(), direction());
            let is_close = (measured - computed).abs() <= 1e-6 * measured.abs().max(1.0);
            assert!(is_close, "{}: `{name}` gives a slope of {computed}, not {measured}", self.kernel);
        }
    }

    /// All modes agree in forward mode, which is the transpose of the backward. The data must be `f64`.
    #[track_caller]
    pub fn has_tangents(&self) {
        let (tangent, backward) = (self.tangent(), self.backward());
        tangent.agrees();
        let product = |of: &Case, with: &Case| {
            let others = with.inputs.iter().flat_map(Input::tensors).flat_map(|tensor| floats(tensor));
            dot(of.interpret().unwrap().iter().flat_map(floats).collect(), others)
        };
        let (found, expected) = (product(&tangent, &backward), product(&backward, &tangent));
        assert!((found - expected).abs() < 1e-10, "{}: the product is {found}, not {expected}", self.kernel);
    }

    /// The same case, with one input moved by `step` along a fixed direction.
    fn moved(&self, position: usize, step: f64) -> Case {
        let (mut moved, mut direction) = (self.clone(), direction());
        let shift = |start: &mut Rc<Tensor>| {
            let values: Vec<_> = floats(start).iter().zip(&mut direction).map(|(x, along)| x + step * along).collect();
            *start = Rc::new(tensor(DType::F64, start.shape(), &values));
        };
        match &mut moved.inputs[position] {
            Input::Tensor(tensor) => std::slice::from_mut(tensor),
            Input::List(tensors) => tensors,
            Input::Option(_) => panic!("an option has no gradient"),
        }
        .iter_mut()
        .for_each(shift);
        moved
    }

    #[track_caller]
    fn compare(&self, matches: impl Fn(&Tensor, &Tensor) -> bool) {
        let (kernel, reference) = (self.kernel, self.interpret().unwrap());
        for modes in backend::GROUPS {
            let runs: Vec<_> = modes.iter().map(|&mode| backend::run(kernel, self.args(), mode).unwrap()).collect();
            for (position, expected) in reference.iter().enumerate() {
                let (name, first) = (format!("result {position}"), &runs[0][position]);
                assert_eq!((first.dtype(), first.shape()), (expected.dtype(), expected.shape()));
                let (mode, bits) = (modes[0], exact(first));
                assert!(matches(expected, first), "{kernel}: {mode:?} gives {name} = {bits}, not {}", exact(expected));
                for (other, run) in modes.iter().zip(&runs) {
                    assert!(exact(&run[position]) == bits, "{kernel}: {name} differs in {mode:?} and {other:?}");
                }
            }
        }
    }
}

fn noisy(seed: usize, dtype: DType, shape: &[usize], range: Range<f64>) -> Tensor {
    let values = noise(seed).map(|x| range.start + x * (range.end - range.start));
    tensor(dtype, shape, &Vec::from_iter(values.take(shape.iter().product())))
}

fn direction() -> impl Iterator<Item = f64> {
    noise(99).map(|x| 2.0 * x - 1.0)
}

fn dot(a: Vec<f64>, b: impl IntoIterator<Item = f64>) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The loss whose gradients with respect to `outputs` are the first of `incoming`.
fn dot_all(outputs: &[Tensor], incoming: &[Input]) -> f64 {
    let terms = outputs.iter().zip(incoming).map(|pair| match pair {
        (output, Input::Tensor(gradient)) => dot(floats(output), floats(gradient)),
        _ => panic!("a gradient is a tensor"),
    });
    terms.sum()
}
