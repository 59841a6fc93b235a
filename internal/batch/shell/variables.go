package shell

import (
	"cmp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// PoolVariable names the GPUs that a command may use.
const PoolVariable = "CUDA_VISIBLE_DEVICES"

// Reads lists the variables that a node may read.
func Reads(root syntax.Node) (names []string) {
	inArithmetic := func(expr syntax.Node) {
		for word := range NodesOf[*syntax.Word](expr) {
			if syntax.ValidName(word.Lit()) {
				names = append(names, word.Lit())
			}
		}
	}
	for node := range syntax.Preorder(root) {
		switch node := node.(type) {
		case *syntax.ParamExp:
			if node.Param != nil {
				names = append(names, node.Param.Value)
			}
			if node.Index != nil {
				inArithmetic(node.Index)
			}
		case *syntax.Assign:
			if node.Name != nil && (node.Append || node.Index != nil) {
				names = append(names, node.Name.Value)
			}
		case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
			inArithmetic(node)
		}
	}
	return names
}

// implied are the variables that a builtin sets without being told.
var implied = map[string]string{"read": "REPLY", "mapfile": "MAPFILE", "readarray": "MAPFILE", "getopts": "OPTARG OPTIND"}

// Writes lists the variables that a node may set or unset, apart from those before a command.
func Writes(root syntax.Node) (names []string) {
	add := func(expr syntax.ArithmExpr) {
		if word, ok := expr.(*syntax.Word); ok {
			name := word.Lit()
			for element := range NodesOf[*syntax.ParamExp](word) {
				if element.Param != nil {
					name = cmp.Or(name, element.Param.Value)
				}
			}
			names = append(names, name)
		}
	}
	assigned := func(assigns []*syntax.Assign) {
		for _, assign := range assigns {
			if assign.Name != nil {
				names = append(names, assign.Name.Value)
			}
		}
	}
	for node := range syntax.Preorder(root) {
		switch node := node.(type) {
		case *syntax.CallExpr:
			if words := Literals(node); len(words) == 0 {
				assigned(node.Assigns)
			} else if Among(" read mapfile readarray getopts unset ", words[0]) {
				names = append(names, words[1:]...)
				names = append(names, strings.Fields(implied[words[0]])...)
			} else if len(words) > 2 && words[0] == "printf" && words[1] == "-v" {
				names = append(names, words[2])
			}
		case *syntax.DeclClause:
			assigned(node.Args)
		case *syntax.LetClause:
			// The parser takes let 'a = b * 2' for one word.
			for _, expr := range node.Exprs {
				if word, ok := expr.(*syntax.Word); ok {
					text := strings.ReplaceAll(Text(word), "\x00", "0")
					if inner, err := Parse(syntax.NewParser(), "(("+text+"))"); err == nil {
						names = append(names, Writes(inner)...)
					}
				}
			}
		case *syntax.WordIter:
			names = append(names, node.Name.Value)
		case *syntax.UnaryArithm:
			if node.Op == syntax.Inc || node.Op == syntax.Dec {
				add(node.X)
			}
		case *syntax.BinaryArithm:
			if op := node.Op.String(); strings.HasSuffix(op, "=") && !Among(" == != <= >= ", op) {
				add(node.X)
			}
		case *syntax.ParamExp:
			if node.Exp != nil && node.Param != nil && (node.Exp.Op == syntax.AssignUnset || node.Exp.Op == syntax.AssignUnsetOrNull) {
				names = append(names, node.Param.Value)
			}
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !syntax.ValidName(name) })
}
