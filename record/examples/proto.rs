//! Prints `tapline.proto`.

fn main() {
    print!("{}", tapline_record::generate_proto_file());
}
