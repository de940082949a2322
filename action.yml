name: drydock
description: Runs an AI agent on tasks in offline containers, and fails if its score is too low

inputs:
  agent:
    description: The agent, as for `drydock run -a`
    required: true
  tasks:
    description: Folders of tasks, one a line
    default: tasks
  model:
    description: The model, as for `drydock run -m`. Give its key in the step's `env`
  min-score:
    description: The step fails if the score is lower
  args:
    description: More flags for `drydock run`. Quotes are obeyed, and nothing is expanded
  results:
    description: The folder in which the job's folder is made
    default: results
  wheel:
    description: The path or URL of a wheel of drydock. Without one, the action builds drydock and caches it

outputs:
  score:
    description: The job's score, or nothing if it has none
    value: ${{ steps.run.outputs.score }}
  job:
    description: The job's folder
    value: ${{ steps.run.outputs.job }}

runs:
  using: composite
  steps:
    - name: Install drydock from its wheel
      if: inputs.wheel != ''
      shell: bash
      env:
        WHEEL: ${{ inputs.wheel }}
      run: |
        python3 -m venv "$RUNNER_TEMP/drydock"
        "$RUNNER_TEMP/drydock/bin/pip" install --quiet --no-index "$WHEEL"

    # hashFiles sees only the caller's own repository.
    - name: Identify drydock's source
      id: source
      if: inputs.wheel == ''
      shell: bash
      working-directory: ${{ github.action_path }}
      run: |
        hash=$(find Cargo.* baseagent examples harness tasks -type f -exec sha256sum {} + | sort | sha256sum)
        echo "hash=${hash%% *}" >>"$GITHUB_OUTPUT"
    - id: cache
      if: inputs.wheel == ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/drydock
        key: drydock-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.hash }}
    - name: Build drydock
      if: inputs.wheel == '' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: cargo install --locked --force --path "$GITHUB_ACTION_PATH/harness" --root "$RUNNER_TEMP/drydock"
    # It is saved now, since a job that fails its gate would not save it at its end.
    - if: inputs.wheel == '' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/drydock
        key: ${{ steps.cache.outputs.cache-primary-key }}

    - name: Run the agent
      id: run
      shell: bash
      env:
        DRYDOCK: ${{ runner.temp }}/drydock/bin/drydock
        INPUT_AGENT: ${{ inputs.agent }}
        INPUT_TASKS: ${{ inputs.tasks }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_MIN_SCORE: ${{ inputs.min-score }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_RESULTS: ${{ inputs.results }}
      run: bash "$GITHUB_ACTION_PATH/scripts/action"
