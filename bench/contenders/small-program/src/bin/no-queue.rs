//! A program with nothing in it, to compare `queue` with.

fn main() -> anyhow::Result<()> {
    println!(r#"{{ "resident": {} }}"#, harness::host::peak_resident_mib()?);
    Ok(())
}
