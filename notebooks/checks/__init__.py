"""The checks of the lessons' exercises, one file a lesson. They hold the answers, so try before you look.

A file's `MISTAKES` lists likely wrong answers, on which gpuvision's tests try each check. Each is some text
of the worked answer, what a student might write in its place, and words that the check then has to print.
Those after the comment "Cheats" are wrong in spirit: they get the answer, or the count, without the idea.
"""
