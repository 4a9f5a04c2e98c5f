"""Runs the command in a fork of a process that has imported it, since that is most of its time."""

import atexit
import functools
import gc
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


@functools.cache
def _server(read_at_start):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    command = [sys.executable, "-P", __file__, str(theirs.fileno())]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with theirs:
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], **pipes)
    atexit.register(process.communicate)
    atexit.register(ours.close)
    return ours


def run(command, *, input, timeout):
    """As `subprocess.run` with `capture_output`, for a command that is `checkrein`."""
    server = _server(frozenset(item for item in os.environ.items() if item[0][:6] == "PYTHON"))
    request = json.dumps(
        [[*map(os.fsdecode, command)], os.getcwd(), dict(os.environ), timeout]
    ).encode()
    (stdin, typing), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
    socket.send_fds(server, [request], [stdin, stdout, stderr])
    os.write(typing, input)
    for descriptor in stdin, typing, stdout, stderr:
        os.close(descriptor)
    with open(out, "rb") as out, open(err, "rb") as err, ThreadPoolExecutor() as threads:
        errors = threads.submit(err.read)
        output = out.read(), errors.result()
    return subprocess.CompletedProcess(command, int(server.recv(16)), *output)


def _become_a_command(tests):
    """Returns in each fork, with the arguments, folder, environment and streams sent to it."""
    while True:
        request, streams, *_ = socket.recv_fds(tests, 1 << 20, 3)
        if not request:
            sys.exit()
        child = os.fork()
        for number, stream in enumerate(streams):
            if not child:
                os.dup2(stream, number)
            os.close(stream)
        if not child:
            break
        tests.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    sys.argv, folder, variables, timeout = json.loads(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    signal.alarm(timeout)


if __name__ == "__main__":
    import rich.table  # noqa: F401

    from checkrein_adapters.cli import main

    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as tests:
        _become_a_command(tests)
    main()
