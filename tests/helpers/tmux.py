"""Driving a program's terminal interface in a tmux server of its own."""

import subprocess
import time
from contextlib import suppress

import psutil


class Tmux:
    """Starts `words` in `folder`. Leaving the `with` block ends the program and the server."""

    def __init__(self, socket, words, folder, environment):
        self.socket, self.folder, self.environment = socket, folder, environment
        self.run("new-session", "-d", "-x", "150", "-y", "40", *words)
        self.process = psutil.Process(int(self.run("display", "-p", "#{pane_pid}")))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.run("kill-server")
        self.wait_for_exit()

    def run(self, *words):
        command = ["tmux", "-S", self.socket, *words]
        return subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True).stdout

    def screen(self):
        return self.run("capture-pane", "-p")

    def wait_for(self, condition):
        deadline = time.monotonic() + 240
        while not condition():
            assert time.monotonic() < deadline, self.screen()
            time.sleep(0.2)

    def wait_for_exit(self):
        def has_ended():
            try:
                return self.process.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        self.wait_for(has_ended)

    def press(self, key, once_shown):
        self.wait_for(lambda: once_shown in self.screen())
        time.sleep(1)  # an interface draws itself before it listens
        self.run("send-keys", key)

    def enter(self, text, once_shown):
        self.press(text, once_shown)
        time.sleep(1)  # an Enter that follows at once is taken for part of a paste
        self.run("send-keys", "Enter")
