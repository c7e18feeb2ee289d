use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=switchboard");
    let mut files =
        fs::read_dir("switchboard/v1")?.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;

    // `sb --json` prints reports as they arrive.
    let builder =
        tonic_prost_build::configure().bytes(".").type_attribute(".", "#[derive(serde::Serialize)]");
    Ok(builder.compile_fds(descriptors)?)
}
