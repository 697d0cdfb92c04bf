package jobfile

// estimateNodes counts the keys, values and comments of YAML or JSON by the punctuation that is not inside text. The
// YAML library takes about 200 bytes for each and cannot be stopped, so too many must be refused before it is called.
func estimateNodes(data []byte) (nodes int) {
	var perItem []int                // for each open bracket: 1 node in a list, 2 in a mapping
	var line, indent, textIndent int // where the line starts; its indent; that of the text under | or >
	inWord := false
	isBlank := func(i int) bool { return i < 0 || i >= len(data) || data[i] <= ' ' }
	for i := 0; i < len(data); i++ {
		switch c, depth := data[i], len(perItem); {
		case c == '\n':
			line, indent, inWord = i+1, 0, inWord && depth > 0
		case c == ' ' && i == line+indent:
			indent++
		case c <= ' ', textIndent > 0 && indent >= textIndent:
		case textIndent > 0:
			i, textIndent = i-1, 0
		case c == '#' && isBlank(i-1), (c == '|' || c == '>') && !inWord:
			nodes++
			if c != '#' {
				textIndent = indent + 1
			}
			for i+1 < len(data) && data[i+1] != '\n' {
				i++
			}
		case depth > 0 && c == ',':
			nodes, inWord = nodes+perItem[depth-1], false
		case depth > 0 && (c == ']' || c == '}'):
			perItem, inWord = perItem[:depth-1], false
		case (c == ':' || c == '?' && !inWord) && (isBlank(i+1) || depth > 0 && !inWord):
			inWord = false
			if depth == 0 || perItem[depth-1] == 1 {
				nodes += 2
			}
		case inWord:
		case c == '-' && isBlank(i+1):
			nodes++
		case c == '[':
			nodes, perItem = nodes+1, append(perItem, 1)
		case c == '{':
			nodes, perItem = nodes+2, append(perItem, 2)
		case c == '"' || c == '\'':
			for i++; i < len(data) && data[i] != c; i++ {
				if c == '"' && data[i] == '\\' {
					i++
				}
			}
		case c == '&' || c == '!' || c == '-' && i == line: // an anchor, a tag or "---", which a value may follow
			for !isBlank(i + 1) {
				i++
			}
		default:
			inWord = true
		}
	}
	return nodes
}
