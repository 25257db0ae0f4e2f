//! Running the branches of a `UNION` sequentially. DataFusion would start all of them, and hold their memory at once.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::DataFrame;
use futures::{StreamExt, TryStreamExt, stream};

type Plan = Arc<dyn ExecutionPlan>;

/// Operators whose partitions never wait for each other.
const INDEPENDENT_OPERATORS: [&str; 6] =
    ["UnionExec", "ProjectionExec", "FilterExec", "AggregateExec", "CrossJoinExec", "CooperativeExec"];

pub async fn execute(rows: DataFrame) -> Result<SendableRecordBatchStream> {
    let context = Arc::new(rows.task_ctx());
    datafusion::physical_plan::execute_stream(make_sequential(rows.create_physical_plan().await?)?, context)
}

fn make_sequential(plan: Plan) -> Result<Plan> {
    // This operator resets its descendants, so they must stay visible to it.
    if plan.name() == "RecursiveQueryExec" {
        return Ok(plan);
    }
    let children = plan.children().into_iter().cloned().map(make_sequential).collect::<Result<Vec<_>>>()?;
    match &children[..] {
        [input] if plan.name() == "CoalescePartitionsExec" && is_independent(input) => {
            let stream = Arc::new(SequentialPartitions(input.schema(), input.clone()));
            Ok(Arc::new(StreamingTableExec::try_new(input.schema(), vec![stream], None, [], false, plan.fetch())?))
        }
        _ => replace_children_if_necessary(plan, children),
    }
}

fn count_partitions(plan: &Plan) -> usize {
    plan.properties().output_partitioning().partition_count()
}

fn is_independent(plan: &Plan) -> bool {
    count_partitions(plan) == 1
        || (INDEPENDENT_OPERATORS.contains(&plan.name()) && plan.children().into_iter().all(is_independent))
}

#[derive(Debug)]
struct SequentialPartitions(SchemaRef, Plan);

impl PartitionStream for SequentialPartitions {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let plan = self.1.clone();
        let streams =
            stream::iter(0..count_partitions(&plan)).map(move |partition| plan.execute(partition, context.clone()));
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), streams.try_flatten()))
    }
}
