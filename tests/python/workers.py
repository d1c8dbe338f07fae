"""Processes that last for a file's tests, and run the functions that those send them. Starting one takes seconds."""

import contextlib
import multiprocessing.connection
import os
import signal
import traceback


def serve(rank, pipe, start, arguments):
    os.setsid()  # so that whatever it starts ends with it
    start(rank, *arguments)
    while True:
        function, *given = pipe.recv()
        try:
            pipe.send((function(rank, *given), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


class Workers(contextlib.AbstractContextManager):
    """`start(rank, *arguments)` prepares each. After a failure they start anew, since one may wait in a collective."""

    def __init__(self, count, start, new_arguments):
        self.count, self.start, self.new_arguments, self.processes, self.pipes = count, start, new_arguments, [], []

    def __call__(self, function, *given):
        """Gives what `function(rank, *given)` gave in each."""
        if not self.processes:
            self.launch()
        for pipe in self.pipes:
            pipe.send((function, *given))
        results = {}
        try:
            while waiting := [pipe for pipe in self.pipes if pipe not in results]:
                ready = multiprocessing.connection.wait(waiting, 300)
                assert ready, "a worker does not answer"
                results[ready[0]], failure = ready[0].recv()
                assert failure is None, failure
        except BaseException:
            self.__exit__()
            raise
        return [results[pipe] for pipe in self.pipes]

    def launch(self):
        context, arguments = multiprocessing.get_context("spawn"), self.new_arguments()
        for rank in range(self.count):
            ours, theirs = context.Pipe()
            self.pipes.append(ours)
            self.processes.append(context.Process(target=serve, args=(rank, theirs, self.start, arguments)))
            self.processes[-1].start()

    def __exit__(self, *_):
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()
        self.processes, self.pipes = [], []
