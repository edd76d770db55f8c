"""Keeps every test, and every process that it starts, away from real accounts and networks."""

import os

for name in list(os.environ):
    if name.startswith(("CEF_", "AWS_")) or name == "GITHUB_STEP_SUMMARY":
        del os.environ[name]

os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    CEF_EVAL_CREDENTIAL_CACHE="off",
)

pytest_plugins = ["tests.support.sandbox", "tests.support.evals", "tests.support.s3"]
