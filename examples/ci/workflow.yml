name: agent

on:
  pull_request:

permissions:
  contents: read

jobs:
  boxed:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      # Set these two variables to your copy of stockade's source, and to a commit that you have reviewed.
      - name: Install stockade
        env:
          SOURCE: ${{ vars.STOCKADE_SOURCE }}
          COMMIT: ${{ vars.STOCKADE_COMMIT }}
        run: |
          git clone "${SOURCE:?}" "$RUNNER_TEMP/stockade"
          cd "$RUNNER_TEMP/stockade"
          git checkout --detach "${COMMIT:?}"
          cargo build --release --locked
          sudo install target/release/stockade /usr/local/bin/stockade

      # Ubuntu 24.04 lets a program use user namespaces only if its AppArmor profile says so.
      - name: Let stockade make user namespaces
        run: |
          sudo tee /etc/apparmor.d/stockade <<'PROFILE'
          abi <abi/4.0>,
          include <tunables/global>
          profile stockade "/usr/local/bin/stockade" flags=(unconfined) {
            userns,
          }
          PROFILE
          sudo apparmor_parser -r /etc/apparmor.d/stockade
          stockade backends

      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          # Otherwise the job's token would be left where the box may read it.
          persist-credentials: false

      # From the base branch, so that a pull request cannot raise its own ceiling.
      - name: Fetch the ceiling
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          mkdir "$RUNNER_TEMP/policy"
          git show "$BASE:.github/ceiling.toml" > "$RUNNER_TEMP/policy/ceiling.toml"

      - name: Check the manifest against the ceiling
        run: stockade audit --config stockade.toml --within "$RUNNER_TEMP/policy/ceiling.toml"

      - name: Run in the box
        run: stockade run --config stockade.toml --strict --trace "$RUNNER_TEMP/trace.jsonl"

      - name: Keep the trace
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: stockade-trace
          path: ${{ runner.temp }}/trace.jsonl
          if-no-files-found: ignore
