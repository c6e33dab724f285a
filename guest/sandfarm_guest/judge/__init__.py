"""The runner, which judges samples inside a sandbox, one at a time.

    main, judging, executor   the tools' Python, as root: holds tests and expected output, decides verdicts
    zygote                    the template's Python, as root: forks, and never reads what it forks for
    sample, strict            what a fork does, once it is confined

The zygote and its forks must run on any Python from 3.8 on.
"""
