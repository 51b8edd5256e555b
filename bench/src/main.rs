//! Our side of `compare.py`: loads one roi_align problem, then runs one call for each line of standard input.
//!
//! The arguments are `FOLDER PH PW SCALE RATIO ALIGNED THREADS`, and the folder holds `input.npy`, `rois.npy` and
//! `grad.npy`. It prints `ready` once they are loaded. A request is `forward` or `backward`, with ` save` after it to
//! write the result to `result.npy` there. The reply is the seconds that the call took.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::Path;
use std::time::Instant;

use gatherfuse::ndarray::{Array4, ArrayD, Ix4, ShapeBuilder};
use gatherfuse::ops::{roi_align, roi_align_backward};
use npyz::{NpyFile, Order, WriteOptions, WriterBuilder};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [folder, height, width, scale, ratio, aligned, threads] = args.as_slice() else {
        return Err("usage: gatherfuse-bench FOLDER PH PW SCALE RATIO ALIGNED THREADS".into());
    };
    let (folder, bins, threads) = (Path::new(folder), [height.parse()?, width.parse()?], threads.parse()?);
    let (scale, ratio, aligned) = (scale.parse()?, ratio.parse()?, aligned.parse()?);
    let input = load(&folder.join("input.npy"))?.into_dimensionality::<Ix4>()?;
    let (rois, grad) = (load(&folder.join("rois.npy"))?, load(&folder.join("grad.npy"))?);
    println!("ready");

    for request in io::stdin().lines() {
        let request = request?;
        let direction = request.strip_suffix(" save").unwrap_or(&request);
        let start = Instant::now();
        let call = match direction {
            "forward" => roi_align(&input, &rois, bins, scale, ratio, aligned),
            "backward" => roi_align_backward(&grad, input.dim().into(), &rois, bins, scale, ratio, aligned),
            _ => return Err(format!("unknown request `{request}`").into()),
        };
        let result = call.threads(threads).run()?;
        let seconds = start.elapsed().as_secs_f64();
        if direction != request {
            save(&folder.join("result.npy"), &result)?;
        }
        // Freed before the reply, so that unmapping it does not overlap the other side's turn.
        drop(result);
        println!("{seconds}");
    }
    Ok(())
}

fn load(path: &Path) -> Result<ArrayD<f32>> {
    let file = File::open(path).map_err(|error| format!("cannot open {}: {error}", path.display()))?;
    let file = NpyFile::new(BufReader::new(file))?;
    let shape: Vec<_> = file.shape().iter().map(|&size| size as usize).collect();
    Ok(ArrayD::from_shape_vec(shape.set_f(file.order() == Order::Fortran), file.into_vec()?)?)
}

fn save(path: &Path, array: &Array4<f32>) -> Result<()> {
    let shape: Vec<_> = array.shape().iter().map(|&size| size as u64).collect();
    let file = BufWriter::new(File::create(path)?);
    let mut writer = WriteOptions::<f32>::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
    writer.extend(array.iter().copied())?;
    Ok(writer.finish()?)
}
