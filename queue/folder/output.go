package folder

import "strings"

// Output is the folder that keeps the logs which were meant for a device, and did not reach it.
func (w *Work) Output() string { return strings.TrimSuffix(w.Dir, WorkSuffix) + ".output" }
