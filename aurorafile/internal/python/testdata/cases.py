r = 7 / 2, -7 / 2, 7 / 2.0, 7 // -2, -7 % 3, 7.5 % -2, 1 // 0.1, True / 1
# (3, -4, 3.5, -4, 2, -0.5, 9.0, 1)

x = 7; x /= 2
d = {'k': 9}; d['k'] /= 2; d['k'] %= 3
r = x, d
# (3, {"k": 1})

r = 2 ** 10, -2 ** 2, 2 ** -1, 2 ** 3 ** 2, 2 * 3 ** abs(-2) + 1, [3][0] ** 2, 2 ** 70, 1 << 4 | 3 & 6
# (1024, -4, 0.5, 512, 19, 9, 1180591620717411303424, 18)

r = 0755, 0x1F, 0b11, 10L, 1e3, .5, 1., 017.5, 0xE+1
# (493, 31, 3, 10, 1000.0, 0.5, 1.0, 17.5, 15)

r = 0.1 + 0.2, 1e16, 1e11, 12345678901.0, 123456789012.0, 1 / 3.0, 1e-5, -0.0, 100.0, None, True
# (0.3, 1e+16, 1e+11, 12345678901.0, 1.23456789012e+11, 0.333333333333, 1e-05, -0.0, 100.0, None, True)

r = round(0.5), round(2.5), round(-1.5), round(2.675, 2), round(7), int(-2.9), int(' 010 '), int('ff', 16), float('1e3'), abs(-3)
# (1.0, 3.0, -2.0, 2.67, 7.0, -2, 10, 255, 1000.0, 3)

r = True + True, True == 1, 1 in [True], 1 == 1.0, [0] == [False], (1,) == [1], True & False, 'a' * True, {1: 'a'}[True], {True: 'a', 1: 'b'}
# (2, True, True, True, True, False, False, "a", "a", {True: "b"})

r = 5 < '1', None < 0, max(1, 'a'), sorted(['a', 2, None, 1.5]), [1, 2] < [1, 2, 0], (2, 'a') >= (2, 'b'), 1 <> 2
# (True, True, "a", [None, 1.5, 2, "a"], True, False, True)

r = None is None, 0 is False, 1 is not True, [] is not None
# (True, False, True, True)

r = '%5s|%-5s|%05d|%+d|%.2f|%8.3e|%g|%x|%%|%.2s|%d' % ('a', 'b', 42, 1, 2.675, 12345.678, 1e-5, 255, 'abc', 2.9)
# "    a|b    |00042|+1|2.67|1.235e+04|1e-05|ff|%|ab|2"

r = '%s %s %s %d' % (1.0, True, None, True), '%(a)s %(b)03d' % {'a': 0.1 + 0.2, 'b': 7}, '%s' % 1e12
# ("1.0 True None 1", "0.3 007", "1e+12")

r = '{} {}'.format(1.0, True), '{1}{0}{x}'.format('a', 'b', x=0.1 + 0.2), '{{{{a}}}} {:03d} {:.1f} {:>4} {:4}|{:4}'.format(7, 0.25, 'a', 'b', 5)
# ("1.0 True", "ba0.3", "{{a}} 007 0.2    a b   |   5")

r = 'a' "b" '''c
d''' r'\n' u'e', '\$ \. \x41 \101 \u0041', u'\u0041', r'\'', 'a\
b'
# ("abc\nd\ne", "\$ \. A A \u0041", "A", "\'", "ab")

r = ('a'  # comment
  'b%s'
  % 'c')
# "abc"

r = [c for c in 'abc'], list('ab'), 'abc'[-1], 'abcdef'[1:5:2], 'abc'[::-1], '-'.join('xyz'), max('abc'), 'bc' in 'abc'
# (["a", "b", "c"], ["a", "b"], "c", "bd", "cba", "x-y-z", "c", True)

a, (b, c) = 'x', 'yz'
r = [a, b, c] + [q + p for p, q in ['ab', 'cd']]
# ["x", "y", "z", "ba", "dc"]

r = ' a  b '.split(), 'a,b,,c'.split(',', 2), ' a b c '.split(None, 1), 'a.b.c'.rsplit('.', 1), 'a\r\nb\rc\n'.splitlines()
# (["a", "b"], ["a", "b", ",c"], ["a", "b c "], ["a.b", "c"], ["a", "b", "c"])

r = ' a '.strip(), ' a '.strip(''), 'xxay'.lstrip('xy'), 'a-b_c d'.title(), 'aB'.capitalize(), '-7'.zfill(4), 'a'.rjust(3, '.'), 'aaa'.replace('a', 'b', 2)
# ("a", " a ", "ay", "A-B_C D", "Ab", "-007", "..a", "bba")

r = 'a=b=c'.partition('='), 'ab'.startswith(('x', 'a')), 'abab'.find('b'), 'abab'.count('ab'), '12'.isdigit()
# (("a", "=", "b=c"), True, 1, 2, True)

a = [1]; b = a; a += (2,); a = a + [3]; b += 'x'
r = a, b
# ([1, 2, 3], [1, 2, "x"])

def add(x, seen=[]):
  seen.append(x)
  return seen
add(1)
r = add(2)
# [1, 2]

l = [1, 2]
for x in l:
  if x < 3: l.append(x + 2)
for i, x in enumerate(l):
  l[-1] += x
r = l
# [1, 2, 3, 20]

calls = []
def index():
  calls.append(1)
  return 0
l = [1]
l[index()] *= 5
r = l, calls
# ([5], [1])

l = [3, 1, 2]; l.sort(reverse=True); l.insert(1, 9); l.remove(2); l.reverse()
r = l.pop(), l.index(9), l, list(reversed(l)), l[::-1]
# (3, 1, [1, 9], [9, 1], [9, 1])

r = sorted(['bb', 'a', 'cc'], key=len, reverse=True), max(['a', 'b'], key=len), min(3, 1, 2), sum([[1], [2]], []), any([]), all([0])
# (["bb", "cc", "a"], "a", 1, [1, 2], False, False)

r = range(3) + [7], range(5, 0, -2), list(xrange(2)), zip('ab', [1, 2, 3]), map(str, (1, 2)), filter(None, [0, 1]), list(enumerate('ab', 1))
# ([0, 1, 2, 7], [5, 3, 1], [0, 1], [("a", 1), ("b", 2)], ["1", "2"], [1], [(1, "a"), (2, "b")])

it = enumerate('ab')
r = list(it), list(it)
# ([(0, "a"), (1, "b")], [])

d = dict([('a', 1)], b=2); d.update({'c': 3}, a=0); e = d.copy()
r = d.pop('a'), d.get('z', 5), d.setdefault('y', []), d.has_key('b'), sorted(d.items()), e, {'k': 1, 'k': 2}, d == e
# (0, 5, [], True, [("b", 2), ("c", 3), ("y", [])], {"a": 0, "b": 2, "c": 3}, {"k": 2}, False)

x = 'before'
def f(): return x
x = 'after'
r = f(), [g() for g in [lambda: i for i in range(3)]]
# ("after", [2, 2, 2])

x = 'outer'
[x for x in 'ab']
y = 'outer'
r = x, sum(y for y in [1, 2]), {y: 1 for y in 'a'}, y
# ("b", 3, {"a": 1}, "outer")

def f(names):
  a = [n for n in names]
  return a + [n + m for n in names for m in a if n != m]
r = f('ab')
# ["a", "b", "ab", "ba"]

def factorial(n): return 1 if n < 2 else n * factorial(n - 1)
r = factorial(25)
# 15511210043330985984000000

def f(*args, **kw): return args, kw
r = f(*'ab', load=1, **{'c': 2})
# (("a", "b"), {"c": 2, "load": 1})

len = lambda s: 'mine'
load = len('')
r = load
# "mine"

from __future__ import absolute_import
import json, os.path
from os.path import (join as j, basename)
import hashlib
h = hashlib.sha1(); h.update('a')
r = j('a', '/b', 'c/', 'd'), basename('/a/b'), os.path.dirname('/a//b'), os.getenv('NO_SUCH', 'x'), hashlib.md5('a').hexdigest(), h.hexdigest()
# ("/b/c/d", "b", "/a", "x", "0cc175b9c0f1b6a831c399e269772661", "86f7e437faa5a7fce15d1ddcb9eaeaea377667b8")

r = []
for i in range(3):
  with open('testdata/show.py') as f:
    if i == 1: break
    r.append(f.readline() + str(len(f.readlines())) + f.read())
# ["def show(v):\n5"]

assert 1 < 2, 'no'
if False: raise ValueError('no')
elif False: print 'a', 1
else:
	r = isinstance(True, int), isinstance('a', (list, basestring)), isinstance({}, list)
# (True, True, False)

r = list({'DB_HOST': 1, 'LOG_LEVEL': 2, 'PORT': 3}), list({'a': 1, 'b': 2, 'c': 3}), list({8: 0, 0: 0, -1: 0, 0.5: 0, ('a', 1): 0, '': 0})
# (["LOG_LEVEL", "DB_HOST", "PORT"], ["a", "c", "b"], [0, ("a", 1), "", 8, -1, 0.5])

keys = ['k%d' % (i * 7) for i in range(9)]
literal = {'k0': 0, 'k7': 0, 'k14': 0, 'k21': 0, 'k28': 0, 'k35': 0, 'k42': 0, 'k49': 0, 'k56': 0}
r = list(literal), list({k: 0 for k in keys}), list(literal.copy())
# (["k35", "k28", "k0", "k7", "k49", "k14", "k56", "k21", "k42"], ["k35", "k28", "k49", "k14", "k56", "k21", "k42", "k0", "k7"], ["k35", "k28", "k49", "k14", "k56", "k21", "k42", "k0", "k7"])

d = {0: 0, 8: 0, 16: 0}
d.pop(8); d[24] = 0; d.pop(0); d.setdefault(8); before = list(d)
d.update({1: 0, 9: 0, 32: 0})
r = before, list(d)
# ([8, 24, 16], [16, 24, 1, 32, 8, 9])

def f(*args, **kw): return ''.join(kw)
r = f(a=0, i=0, q=0), f(a=0, i=0, q=0, *[]), f(a=0, **{'i': 0, 'q': 0}), ''.join(dict(a=0, i=0, q=0))
# ("aiq", "qia", "iqa", "qia")

SIZE = 'global'
class Packer(object):
  """Fetches."""
  SIZE = 2
  NAMES = ['p%d' % i for i in range(SIZE)]
  @staticmethod
  def fetch(name, size=SIZE): return name, size, SIZE
  @classmethod
  def both(cls): return [cls.fetch(name) for name in cls.NAMES]
class Old: TAG = Packer.SIZE + 1
r = Packer.both(), Old.TAG, SIZE
# ([("p0", 2, "global"), ("p1", 2, "global")], 3, "global")
