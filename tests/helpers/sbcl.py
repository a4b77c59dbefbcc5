"""Having SBCL, the Lisp that Autolith runs on, read a file."""

import shutil
import subprocess

import pytest

PRELUDE = """(defun read-all (path)
  (with-open-file (in path :external-format :utf-8)
    (let ((*read-eval* nil)) (loop for form = (read in nil in) until (eq form in) collect form))))"""


def run_lisp(form, path):
    """What `form` prints. It can use `path`, and `read-all` for the forms in a file."""
    if not shutil.which("sbcl"):
        pytest.skip("SBCL is not installed")
    program = f"""{PRELUDE}
      (let ((path (sb-ext:parse-native-namestring (sb-ext:posix-getenv "FILE")))
            (*standard-output* (sb-sys:make-fd-stream 1 :output t :external-format :utf-8)))
        {form} (finish-output))"""
    done = subprocess.run(
        [shutil.which("sbcl"), "--script"],
        input=program.encode(),
        env={"FILE": str(path)},
        capture_output=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[:600]
    return done.stdout
