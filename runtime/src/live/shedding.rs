//! Decides what share of new flows an overloaded worker refuses, so that its other flows stay complete.

/// The occupancy of a ring or inbox above which a worker counts as overloaded.
const BACKLOG_THRESHOLD: f32 = 0.6;
const INCREASE_PER_TICK: f32 = 0.1;
const DECREASE_PER_TICK: f32 = 0.05;
/// Starting below zero makes five overloaded ticks precede any shedding: the rings absorb a single stall.
const MIN_LEVEL: f32 = -0.4;

pub(super) struct LoadShedder {
    level: f32,
}

impl LoadShedder {
    pub fn new() -> Self {
        Self { level: MIN_LEVEL }
    }

    /// Takes one tick's `backlog`, and returns the share of new flows to refuse. Both range from 0 to 1.
    pub fn update(&mut self, backlog: f32) -> f32 {
        let step = if backlog > BACKLOG_THRESHOLD { INCREASE_PER_TICK } else { -DECREASE_PER_TICK };
        self.level = (self.level + step).clamp(MIN_LEVEL, 1.0);
        self.level.max(0.0)
    }
}
