//! The calling side, over UDP, for the load harness.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use rsipstack::dialog::dialog::{DialogState, DialogStateReceiver};
use rsipstack::dialog::dialog_layer::DialogLayer;
use rsipstack::dialog::invitation::InviteOption;
use rsipstack::dialog::invite_dialog::InviteDialog;
use rsipstack::sip::prelude::HeadersExt;
use rsipstack::sip::{Method, Response, StatusCode, Transport};
use rsipstack::transport::TransportLayer;
use rsipstack::transport::udp::UdpConnection;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::dialog::contact;
use crate::endpoint_builder;
use crate::screen::SDP;

/// A call that was placed, whether or not it was answered. It has a socket of its own, until it is dropped.
pub struct OutgoingCall {
    dialog: InviteDialog,
    states: DialogStateReceiver,
    response: Response,
    _stop: DropGuard,
}

impl OutgoingCall {
    /// Returns at the final response. `local` may have a port of 0.
    pub async fn place(local: SocketAddr, callee: SocketAddr, offer: String) -> Result<Self> {
        let stop = CancellationToken::new();
        let (guard, transports) = (stop.clone().drop_guard(), TransportLayer::new(stop.clone()));
        let socket = UdpConnection::create_connection(local, None, Some(stop.clone())).await?;
        let own = contact(socket.get_addr().get_socketaddr()?, Transport::Udp);
        transports.add_transport(socket.into());
        let endpoint =
            endpoint_builder().with_transport_layer(transports).with_cancel_token(stop.clone()).build();
        let (mut requests, layer) =
            (endpoint.incoming_transactions()?, Arc::new(DialogLayer::new(Arc::clone(&endpoint.inner))));
        tokio::spawn(async move { endpoint.serve().await });
        let dialogs = Arc::clone(&layer);
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            while let Some(mut request) = requests.recv().await {
                match dialogs.match_dialog(&request).filter(|_| request.original.method == Method::Bye) {
                    Some(mut dialog) => dialog.handle(&mut request).await.ok(),
                    None => request.reply(StatusCode::OK).await.ok(),
                };
            }
        }));

        let invite = InviteOption {
            caller: own.clone(),
            contact: own,
            callee: contact(callee, Transport::Udp),
            content_type: Some(SDP.into()),
            offer: Some(offer.into()),
            ..InviteOption::default()
        };
        let (sender, states) = layer.new_dialog_state_channel();
        let (dialog, response) = layer.do_invite(invite, sender).await?;
        Ok(Self { dialog, states, response: response.context("the INVITE got no response")?, _stop: guard })
    }

    pub fn status(&self) -> u16 {
        self.response.status_code.code()
    }

    pub fn header(&self, name: &str) -> Option<String> {
        self.response.header_value(name)
    }

    pub fn answer(&self) -> &[u8] {
        &self.response.body
    }

    /// Waits until the callee hangs up. It is cancel safe.
    pub async fn ended(&mut self) {
        while !matches!(self.states.recv().await, None | Some(DialogState::Terminated(..))) {}
    }

    pub async fn hang_up(self) {
        self.dialog.bye().await.ok();
    }
}
