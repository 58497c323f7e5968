"""Exits while daemon threads are in calls. Python ends those by unwinding through the extension."""

import threading
import time

import kiln


def spin():
    while True:
        kiln.get_runtime().wait_for_compiles()


for _ in range(4):
    threading.Thread(target=spin, daemon=True).start()
time.sleep(0.2)
