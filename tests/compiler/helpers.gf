// A module, for the tests of `use`.

fn double(x) {
    x + x
}

enum Times { Once, Twice }
