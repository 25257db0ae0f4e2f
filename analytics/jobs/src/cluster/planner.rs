//! Keeping queries that Ballista 55 gets wrong off the cluster.
//!
//! It gives each task of a `UNION` its own slice of the plan. If a branch turns out empty, the query hangs, or whole
//! partitions of its result are lost or repeated.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

/// Plans a query with `UNION` for this process, and delegates any other to the inner planner.
#[derive(Debug)]
pub struct LocalUnionPlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for LocalUnionPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let mut can_distribute = true;
        plan.apply_with_subqueries(|node| {
            can_distribute &= !matches!(node, LogicalPlan::Union(_));
            Ok(TreeNodeRecursion::Continue)
        })?;
        if can_distribute {
            self.0.create_physical_plan(plan, session).await
        } else {
            DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
        }
    }
}
