package policy

import (
	"bytes"
	"strings"
)

// A pathIndex finds the first of a host's APIs whose match admits a request. It tries only those
// with a pattern that agrees with the path as far as its first *.
type pathIndex struct {
	apis []*API
	root pathNode
}

// A pathNode stands for the start of a path, in lower case.
type pathNode struct {
	candidates []int // places in apis, in order
	edges      []byte
	children   []*pathNode // one for each edge
}

// restOfSegment is the edge for a capture, and for whatever follows it before the next slash.
const restOfSegment = '{'

func (x *pathIndex) add(api *API) {
	place := len(x.apis)
	x.apis = append(x.apis, api)
	if len(api.match) == 0 {
		x.root.candidates = append(x.root.candidates, place)
	}
	for _, p := range api.match {
		node := &x.root
		for _, edge := range p.outline() {
			if node.child(edge) == nil {
				node.edges, node.children = append(node.edges, edge), append(node.children, new(pathNode))
			}
			node = node.child(edge)
		}
		node.candidates = append(node.candidates, place)
	}
}

// outline returns the edges that lead to a pattern's node.
func (p *pattern) outline() (edges []byte) {
	for _, part := range p.parts {
		skipping := bytes.HasSuffix(edges, []byte{restOfSegment})
		switch slash := strings.IndexByte(part.literal, '/'); {
		case part.star:
			return edges
		case !skipping && part.literal == "":
			edges = append(edges, restOfSegment)
		case !skipping:
			edges = append(edges, strings.ToLower(part.literal)...)
		case slash >= 0:
			edges = append(edges, strings.ToLower(part.literal[slash:])...)
		}
	}
	return edges
}

func (n *pathNode) child(edge byte) *pathNode {
	if i := bytes.IndexByte(n.edges, edge); i >= 0 {
		return n.children[i]
	}
	return nil
}

// find returns nil if no API admits the request.
func (x *pathIndex) find(method, path string) *API {
	if first := x.search(&x.root, method, path, 0, len(x.apis)); first < len(x.apis) {
		return x.apis[first]
	}
	return nil
}

// search goes on from the node for path[:at], and returns first or an earlier place that admits the request.
func (x *pathIndex) search(n *pathNode, method, path string, at, first int) int {
	for ; n != nil; at++ {
		for _, place := range n.candidates {
			if place < first && x.apis[place].match.admit(method, path) {
				first = place
			}
		}
		if at == len(path) {
			break
		}
		if next := n.child(restOfSegment); next != nil {
			skipped, _, _ := strings.Cut(path[at:], "/")
			first = x.search(next, method, path, at+len(skipped), first)
		}
		edge := path[at]
		if isLetter(edge) {
			edge |= 0x20
		}
		n = n.child(edge)
	}
	return first
}
