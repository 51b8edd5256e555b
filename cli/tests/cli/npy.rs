//! The files that NumPy saves are read, and any other is refused with its cause.

use gatherfuse::f16;

use crate::folder::{Folder, POOL, npy, npy_with_header};

fn pooled<T: npyz::Deserialize>(folder: &Folder) -> Vec<T> {
    folder.succeeds(&format!("{POOL} --out y.npy"));
    folder.load("y.npy").1
}

#[test]
fn fortran_order_in_every_format_version() {
    let folder = Folder::new();
    let header = "{'descr': '>f4', 'fortran_order': True, 'shape': (1, 1, 3, 4), }";
    for version in [1, 2, 3] {
        // x[y, x] = y + 3x
        folder.write("x.npy", npy_with_header(version, header, (0..12u8).flat_map(|at| f32::from(at).to_be_bytes())));
        folder.save("r.npy", "(1, 5)", &[0.0, 2.0, 0.0, 3.0, 1.0]);
        assert_eq!(pooled::<f32>(&folder), [8.0]);
    }
}

#[test]
fn the_output_has_the_type_of_the_features() {
    let folder = Folder::new();
    folder.write("x.npy", npy("<f2", "(1, 1, 2, 2)", f16::from_f32(0.3).to_le_bytes().repeat(4)));
    assert_eq!(pooled::<f16>(&folder), [f16::from_f32(0.3)]);
    folder.write("x.npy", npy("<f8", "(1, 1, 2, 2)", 0.3f64.to_le_bytes().repeat(4)));
    assert_eq!(pooled::<f64>(&folder), [0.3]);
}

#[test]
fn boxes_of_any_real_type() {
    let (folder, roi) = (Folder::new(), [0u8, 1, 1, 2, 2]);
    for kind in ["<i", "<u", ">i", ">u"] {
        for width in [1, 2, 4, 8] {
            let low = if kind.starts_with('<') { 0 } else { width - 1 };
            let data = roi.into_iter().flat_map(|value| (0..width).map(move |at| if at == low { value } else { 0 }));
            folder.write("r.npy", npy(&format!("{kind}{width}"), "(1, 5)", data));
            assert_eq!(pooled::<f32>(&folder), [1.5], "{kind}{width}");
        }
    }
    folder.write("r.npy", npy("<f8", "(1, 5)", roi.into_iter().flat_map(|value| f64::from(value).to_le_bytes())));
    assert_eq!(pooled::<f32>(&folder), [1.5]);
    folder.write("r.npy", npy("|b1", "(1, 5)", [0, 0, 0, 1, 1]));
    assert_eq!(pooled::<f32>(&folder), [0.5]);
}

#[test]
fn any_byte_but_zero_is_true() {
    let folder = Folder::new();
    folder.write("r.npy", npy("|b1", "(1, 5)", [0, 0, 0, 255, 2]));
    assert_eq!(pooled::<f32>(&folder), [0.5]);
}

#[test]
fn resized_masks_keep_their_type() {
    let (folder, resize) = (Folder::new(), "run resize_masks --masks m.npy --size 1,4 --out y.npy");
    folder.write("m.npy", npy("|b1", "(1, 1, 2)", [255, 0]));
    folder.succeeds(resize);
    assert_eq!(folder.load::<bool>("y.npy"), (vec![1, 1, 4], vec![true, true, false, false]));
    folder.succeeds("plan resize_masks --masks m.npy --size 1,4");
    folder.write("m.npy", npy("|u1", "(1, 1, 2)", [255, 0]));
    folder.succeeds(resize);
    assert_eq!(folder.load::<u8>("y.npy").1, [255, 255, 0, 0]);
}

#[test]
fn no_boxes_give_an_empty_output_and_a_zero_gradient() {
    let folder = Folder::new();
    folder.save("r.npy", "(0, 5)", &[]);
    folder.save("g.npy", "(0, 1, 1, 1)", &[]);
    folder.succeeds(&format!("{POOL} --out y.npy --grad g.npy --grad-out dx.npy"));
    assert_eq!(folder.load::<f32>("y.npy"), (vec![0, 1, 1, 1], vec![]));
    assert_eq!(folder.load::<f32>("dx.npy"), (vec![1, 1, 4, 4], vec![0.0; 16]));
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let folder = Folder::new();
    let whole = folder.read("r.npy");
    let records = "{'descr': [('x', '<f4')], 'fortran_order': False, 'shape': (0,), }";
    for (bytes, cause) in [
        (vec![], "it is empty"),
        (b"0,1,1,2,2\n".to_vec(), "it is not an .npy file"),
        (b"PK\x03\x04".to_vec(), "it is a zip archive such as .npz; save each array with numpy.save"),
        (whole[..30].to_vec(), "it is truncated within its header"),
        (whole[..whole.len() - 5].to_vec(), "it is truncated: shape [1, 5] has 5 elements, but it holds 3"),
        (npy_with_header(1, "{'shape': (1,)}", []), "its header is invalid: dict is missing key 'fortran_order'"),
        (npy("|O", "(1,)", []), "it holds Python objects; save an array of numbers"),
        (npy("<c8", "(1,)", [0; 8]), "it holds complex numbers; save their real part"),
        (npy("<U1", "(1,)", [0; 4]), "it holds `<U1`, not bools, integers or floats of at most 64 bits"),
        (npy_with_header(1, records, []), "it holds records; save one field of them"),
        (
            npy("<f4", "(1000000000000,)", [0; 8]),
            "it is truncated: shape [1000000000000] has 1000000000000 elements, but it holds 2",
        ),
        (npy("<f4", "(4294967296, 4294967296)", []), "its shape [4294967296, 4294967296] is too large for any array"),
    ] {
        folder.write("r.npy", bytes);
        folder.fails(&format!("{POOL} --out y.npy"), &format!("--rois: cannot read r.npy: {cause}\n"));
    }
    folder.write("r.npy", npy("<u8", "(1,)", [255; 8]));
    folder.fails(
        &format!("{POOL} --out y.npy"),
        "--rois: cannot use r.npy: it holds 18446744073709551615, which does not fit i64\n",
    );
    std::fs::remove_file(folder.path("r.npy")).unwrap();
    let missing = std::fs::File::open(folder.path("r.npy")).unwrap_err();
    folder.fails(&format!("{POOL} --out y.npy"), &format!("--rois: cannot read r.npy: {missing}\n"));
    std::fs::create_dir(folder.path("r.npy")).unwrap();
    folder.fails(&format!("{POOL} --out y.npy"), "--rois: cannot read r.npy: it is a folder\n");
}

#[test]
fn a_fixed_integer_type_keeps_its_whole_range() {
    let folder = Folder::new();
    folder.write("k.gf", "fn mix(x: u64[N], y: i8[N]) -> u64[N] { out[n] = x[n] + y[n]; }");
    folder.write("x.npy", npy("<u8", "(1,)", [255; 8]));
    folder.write("y.npy", npy("|i1", "(1,)", [254]));
    folder.succeeds("run --file k.gf mix --x x.npy --y y.npy --out z.npy");
    assert_eq!(folder.load::<u64>("z.npy").1, [u64::MAX - 2]);
}
