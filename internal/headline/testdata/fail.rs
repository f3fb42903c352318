fn main() {
    std::fs::read("/absent").expect("settings");
}
