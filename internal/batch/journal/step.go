package journal

import "time"

// Step is what is known of one run of a script's statement that acts outside the shell. A later record with its Key replaces it.
type Step struct {
	Key string `json:"key"`
	// After is the key of the step that came before it, and Values are its loops'.
	After  string    `json:"after,omitempty"`
	Values []string  `json:"values,omitempty"`
	Began  time.Time `json:"began"`
	Ended  time.Time `json:"ended,omitzero"`
	// Status has its exit status, and then those of its pipeline's commands. It is empty until the step has ended.
	Status []int `json:"status,omitempty"`
	// Open is set if it has other steps inside, and Appended once it has added to an earlier run's output.
	Open     bool `json:"open,omitempty"`
	Appended bool `json:"appended,omitempty"`

	Jobs    []StepJob `json:"jobs,omitempty"`
	Files   []File    `json:"files,omitempty"`
	Outputs []Output  `json:"outputs,omitempty"`
	// Value is what an assignment gave its variable.
	Value []byte `json:"value,omitempty"`
}

// StepJob is a job that a step ran.
type StepJob struct {
	Listed
	// Stage is the key of its step, a dot, and its place in the pipeline.
	Stage   string    `json:"stage"`
	Program string    `json:"program"`
	Began   time.Time `json:"began"`
	// Rescued is set if it failed, and the script did other work in its place.
	Rescued bool `json:"rescued,omitempty"`
}

// File is one that a step names, or a pattern. Before and After tell its versions apart, and are empty if it was missing.
type File struct {
	Path   string `json:"path"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
	// Written is set if the step made, replaced or removed it, and Target if it took the step's output.
	Written bool `json:"written,omitempty"`
	Target  bool `json:"target,omitempty"`
}

// Output is a file in the logs' .steps/, with what a step wrote to a descriptor that it inherited.
type Output struct {
	Name string `json:"name"`
	FD   int    `json:"fd"`
}
