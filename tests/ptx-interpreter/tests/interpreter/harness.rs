//! Wraps a few lines of PTX in a kernel, and runs it on one buffer of 32-bit words.
//!
//! The lines start with `%thread` and `%block` set, `%buffer` at the buffer, `%mine` at the
//! thread's word of it, and `%cell` at the thread's word of the 64-word shared array `tile`.

use gatherfuse_ptx_interpreter::{
    Allocation, Fault, GlobalMemory, Kernel, Launch, LaunchError, Module, Profile, Statistics,
};

pub const HEADER: &str = ".version 6.3\n.target sm_70\n.address_size 64\n";
pub const FIRST_LINE: u32 = 12;
pub const PROLOGUE_INSTRUCTIONS: u64 = 7;

pub fn module_text(body: &str) -> String {
    format!(
        "{HEADER}.extern .shared .align 16 .b8 dynamic[];
        .visible .entry test(.param .u64 buffer) {{
        .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>, %thread, %block, %cell;
        .reg .b64 %d<4>, %buffer, %mine; .reg .f32 %f<4>; .shared .align 16 .b8 tile[256];
        ld.param.u64 %buffer, [buffer]; cvta.to.global.u64 %buffer, %buffer;
        mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x;
        mad.wide.u32 %mine, %thread, 4, %buffer;
        mov.u32 %cell, tile; mad.lo.u32 %cell, %thread, 4, %cell;
        {body}
        }}"
    )
}

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub body: &'a str,
    pub blocks: u32,
    pub threads: u32,
    pub seed: u64,
    /// The first words of the 64-word buffer. The rest are uninitialised.
    pub input: &'a [u32],
}

pub fn run(threads: u32, body: &str) -> Run<'_> {
    Run { body, blocks: 1, threads, seed: 0, input: &[] }
}

impl Run<'_> {
    pub fn outcome(self) -> Result<(Vec<u32>, Statistics), LaunchError> {
        self.launched(Kernel::launch)
    }

    pub fn profile(self) -> Profile {
        self.launched(Kernel::profile).unwrap().1.1
    }

    fn launched<R>(
        self,
        how: fn(&Kernel, &Launch, &GlobalMemory) -> Result<R, LaunchError>,
    ) -> Result<(Vec<u32>, R), LaunchError> {
        let module = Module::parse(module_text(self.body)).unwrap_or_else(|error| panic!("{error}"));
        let buffer = Allocation::new(256);
        buffer.write(0, &self.input.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
        let mut memory = GlobalMemory::new();
        memory.insert(buffer.clone());
        // An overrun must not land in the next allocation.
        memory.insert(Allocation::new(256));
        let parameters = buffer.address().to_le_bytes();
        let launch = Launch {
            seed: self.seed,
            dynamic_shared_bytes: 16,
            block_instruction_budget: 1_000_000,
            ..Launch::new([self.blocks, 1, 1], [self.threads, 1, 1], &parameters)
        };
        let counts = how(&module.kernels()[0], &launch, &memory)?;
        let bytes = buffer.read(0, 256);
        Ok((bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect(), counts))
    }

    pub fn words(self) -> Vec<u32> {
        self.outcome().unwrap_or_else(|error| panic!("{error}\n{}", self.body)).0
    }

    /// The result, which must be the same under many schedules.
    pub fn stable_words(self) -> Vec<u32> {
        let words = self.words();
        for seed in 1..20 {
            assert_eq!(Run { seed, ..self }.words(), words, "seed {seed}");
        }
        words
    }

    pub fn fault(self) -> Fault {
        match self.outcome() {
            Err(LaunchError::Fault(fault)) => fault,
            other => panic!("expected a fault, got {other:?}\n{}", self.body),
        }
    }
}
