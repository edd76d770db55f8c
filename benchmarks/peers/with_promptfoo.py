"""promptfoo's provider. Run by itself, before the clock starts, it writes promptfoo's config."""

import json
from pathlib import Path

import tickets


def call_api(prompt, options, context):
    return {"output": tickets.triage({"text": prompt})}


if __name__ == "__main__":
    in_javascript = [
        "output.confidence >= 0.8",
        "output.tags.includes('refund')",
        "['en', 'en-GB'].includes(output.reply.language)",
    ]
    checks = [{"type": "javascript", "value": code} for code in in_javascript]
    checks.append({"type": "equals", "transform": "output.category", "value": "billing"})
    config = {
        "providers": ["file://with_promptfoo.py"],
        "prompts": ["{{text}}"],
        "defaultTest": {"assert": checks},
        "tests": [{"vars": case["input"]} for case in tickets.read_cases()],
    }
    Path("promptfooconfig.json").write_text(json.dumps(config))
