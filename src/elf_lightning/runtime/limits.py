"""The largest inputs that are accepted. Each lies far above real use, and keeps a typo from filling the memory."""

#: By the name of a setting, wherever it occurs. `errors.require_within` applies them.
MOST = {
    **dict.fromkeys(("length", "source_length", "block_size"), 65_536),
    **dict.fromkeys(("width", "embedding_width", "bottleneck"), 32_768),
    **dict.fromkeys(("depth", "heads", "control_tokens", "workers", "candidates", "beams", "draws"), 1_024),
    **dict.fromkeys(("steps", "teacher_steps", "sweep_points"), 100_000),
    **dict.fromkeys(("batch_size", "micro_batch_size", "loss_rows"), 1_000_000),
    **dict.fromkeys(("num_samples", "test_samples", "vocabulary_size"), 10_000_000),
    "parameters": 20_000_000_000,
    "grid_points": 1_000,
    "hold_out": 1_000_000_000,
    "seed": 2**63 - 1,
}
#: Characters in one row of a table or one line of a file: several novels.
ROW_CHARACTERS = 8_000_000
#: Characters in a file that is one JSON array, which has to be read whole. JSON Lines may have any size.
JSON_ARRAY_CHARACTERS = 500_000_000
#: Flawed rows, such as a pair with an empty side, are left out up to this count or this share, whichever is more.
FLAWED_ROWS, FLAWED_SHARE = 2, 0.05
#: Of the YAML files of one command: the levels of nesting, the files that are read, and the characters of all settings.
YAML_DEPTH, YAML_FILES, YAML_CHARACTERS = 32, 500, 1_000_000
#: The fidelity judge's windows for one output and its premise. A novel against its summary fills a few hundred.
FIDELITY_WINDOWS = 10_000
#: Training tokens, from the first on, in which samples are looked for. Each set of samples reads them once.
COPY_SEARCH_TOKENS = 1_000_000_000
#: Samples in one recording of their steps, by its suffix.
RECORDED_SAMPLES = {".html": 64, ".gif": 4}
#: Of `elf demo`: its models, its requests at one time, and one request's characters and seconds.
DEMO_MODELS, DEMO_REQUESTS, DEMO_CHARACTERS, DEMO_SECONDS = 4, 16, 20_000, 600
#: A request's settings there, unless the model's own are higher.
DEMO_MOST = {"steps": 2_048, "candidates": 32, "beams": 32}
