package main

import (
	"cmp"
	"io"

	"github.com/spf13/cobra"

	"sluice/internal/terminal"
)

// cell is text that is safe to print, and never leaves a gap in a table.
func cell(text string) string { return cmp.Or(terminal.Text(text), "-") }

func printIndented[T any](w io.Writer, value T) error { return terminal.JSON(w, value, "  ") }

// note tells the user something without spoiling output that a program reads.
func note(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrf("sluice: "+format+"\n", args...)
}
