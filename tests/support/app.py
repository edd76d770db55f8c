"""Copied into test projects as their target. It logs each call, and does what the input names."""

import asyncio
import concurrent.futures
import contextvars
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import pytest_cefeval
from pytest_cefeval import Outcome

HERE = Path(__file__).resolve().parent
USER = contextvars.ContextVar("user", default=None)


def log(event, context):
    with open(HERE / "calls.log", "a") as file:
        file.write(f"{event} {context.case_id}.{context.repeat} {context.id}\n")


def started():
    with open(HERE / "calls.log") as file:
        return sum(line.startswith("start") for line in file)


def is_held(input):
    if "wait_for_starts" in input and started() < input["wait_for_starts"]:
        return True
    return input.get("hold") and not (HERE / "released").exists()


def answer(input, context):
    """`do` names a function below. What that returns, if anything, is the output."""
    given = globals()[input["do"]](context) if "do" in input else None
    log("end", context)
    output = {"n": input.get("n")} if given is None else given
    return Outcome(output, cost=input.get("cost"), tokens=input.get("tokens"))


def run(input, context):
    log("start", context)
    while is_held(input):
        time.sleep(0.01)
    time.sleep(input.get("sleep", 0))
    return answer(input, context)


async def run_async(input, context):
    log("start", context)
    while is_held(input):
        await asyncio.sleep(0.01)
    await asyncio.sleep(input.get("sleep", 0))
    return answer(input, context)


def by_skill(input, context):
    """Right on the share of the cases that the parameter `skill`, or else $SKILL, names."""
    log("start", context)
    while context.params.get("hold") and is_held({"hold": True}):
        time.sleep(0.01)
    skill = float(context.params.get("skill") or os.environ["SKILL"])
    log("end", context)
    return Outcome({"n": int(input["difficulty"] < skill)}, cost=skill)


def held_scorer(case, output):
    """Waits until the project's `released` file is there."""
    with open(HERE / "scoring.log", "a") as file:
        file.write(case.id + "\n")
    while is_held({"hold": True}):
        time.sleep(0.01)
    return True


def divide_by_zero(context):
    return 1 / 0


def raise_half_an_emoji(context):
    raise ValueError("no \ud83d luck")


def exit_with_7(context):
    sys.exit(7)


def raise_own_timeout(context):
    raise TimeoutError("upstream")


def fail_after_paying(context):
    raise pytest_cefeval.TargetError("not JSON", outcome=Outcome(None, cost=1))


def fail_the_first_two_calls(context):
    if started() <= 2:
        fail_after_paying(context)


def be_unavailable_until_released(context):
    if not (HERE / "released").exists():
        raise pytest_cefeval.Unavailable("the provider is down")


def block(context):
    time.sleep(3600)


def give_a_control_character(context):
    return "<\x00>"


def give_the_loop(context):
    return {"loop": id(asyncio.get_running_loop())}


def give_the_user_and_change_it(context):
    user = USER.get()
    USER.set(context.case_id)
    return {"user": user}


def need_the_main_thread(context):
    assert threading.current_thread() is threading.main_thread()


def need_the_server(context):
    assert (HERE / "up").exists()


def need_the_variable(context):
    assert os.environ["UP"]


def say(context):
    print(f"said by {context.case_id} \x1b[2J")


def write_to_stdout(context):
    os.write(1, b"noise")


def be_noisy(context):
    me = context.case_id
    print("out-" + me)
    print("err-" + me, file=sys.stderr)
    logging.getLogger().error("log-" + me)
    warnings.warn("warn-" + me, stacklevel=1)
    os.write(2, b"raw-" + me.encode())


def exit_the_process(context):
    os._exit(9)


def kill_the_process(context):
    os.kill(os.getpid(), signal.SIGKILL)


def take_ctrl_c_on_this_thread_and_block(context):
    time.sleep(0.3)
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    block(context)


def flush_in_the_background(context):
    def flush():
        threading.main_thread().join()
        time.sleep(0.2)
        (HERE / f"flushed-{context.case_id}").touch()

    threading.Thread(target=flush).start()


def wait_for_a_subprocess(context):
    time.sleep(0.2)
    child = subprocess.Popen(["sleep", "3600"])
    with open(HERE / "children", "a") as file:
        file.write(f"{child.pid}\n")
    if child.wait():
        raise RuntimeError("the child was killed")


def wait_for_a_pool(context):
    concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 999).result()


def wait_for_a_process(context):
    process = multiprocessing.Process(target=time.sleep, args=[999])
    process.start()
    process.join()


def fork_a_child_that_is_terminated(context):
    if not (child := os.fork()):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(5)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGTERM


def fork_a_child_that_exits(context):
    if not (child := os.fork()):
        sys.exit(3)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


def use_up_the_descriptors(context):
    held = []
    try:
        while True:
            held.append(os.open(os.devnull, os.O_RDONLY))
    finally:
        for descriptor in held:
            os.close(descriptor)
