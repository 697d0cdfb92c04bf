def show(v):
  if isinstance(v, basestring): return '"' + v.replace('\n', '\\n').replace('\r', '\\r').replace('\t', '\\t') + '"'
  if isinstance(v, list): return '[' + ', '.join(map(show, v)) + ']'
  if isinstance(v, tuple): return '(' + ', '.join(map(show, v)) + ')'
  if isinstance(v, dict): return '{' + ', '.join(sorted([show(k) + ': ' + show(v[k]) for k in v])) + '}'
  return str(v)
