package job

// batchLink is how a job reports to the batch that started it.
type batchLink struct{}

func (j *job) joinBatch()            {}
func (j *job) tellBatchOfWait()      {}
func (j *job) tellBatchOfStart()     {}
func (j *job) tellBatchOfEnd(ending) {}
