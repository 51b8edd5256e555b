//! How the schedules use a GPU, by the interpreter's counts.

use gatherfuse::ndarray::Array2;
use gatherfuse_cuda_stand_in::profiles;

use crate::device;

gatherfuse::kernel! {
    fn doubled(x: f32[R, C]) -> f32[R, C] {
        out[r, c] = 2 * x[r, c];
    }
}

#[test]
fn the_warps_of_a_map_are_full_and_read_neighbours() {
    let (device, _turn) = device();
    let x = device.upload(&Array2::<f32>::ones((64, 256))).unwrap();
    let [(name, profile)] = &profiles(|| drop(doubled(&x).launch(&device).unwrap()))[..] else { panic!("one launch") };
    assert!(name.ends_with("out") && profile.active_lanes == 32 * profile.warp_instructions, "{name}: {profile:?}");
    assert_eq!((profile.requests, profile.sectors), (2 * 64 * 256 / 32, 4 * profile.requests));
}
